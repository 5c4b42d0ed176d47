"""Tool calls as text: reading the forms that models write, and writing one of them."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from sidecar.domain.chat import ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import clean, parse_json

_OPENING = re.compile(
    r"<tool_call>|<\|python_tag\|>"  # Hermes, Qwen and SmolLM; Llama.
    r"|<function=(?P<llama>[\w.-]+)>"
    r"|\[TOOL_CALLS\](?:\s*(?P<mistral>[\w.-]+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?)?"
)
_CLOSING = re.compile(r"\s*(?:</tool_call>|</function>)")
_THOUGHT = re.compile(r".*?</think>|\s*<think>.*", re.DOTALL)
_SEPARATOR = re.compile(r"[\s;,]*")


def split_calls(text: str, offered: Collection[str]) -> tuple[str, tuple[ToolCall, ...]]:
    """The prose of a reply, and its tool calls. Markup that cannot be read stays in the prose."""
    if thought := _THOUGHT.match(text):  # A call that the model only thought about was not made.
        prose, made = _split(text[thought.end() :], offered)
        return thought[0] + prose, made
    return _split(text, offered)


def _split(text: str, offered: Collection[str]) -> tuple[str, tuple[ToolCall, ...]]:
    calls, end = _calls_at(text, 0)
    # Llama writes a call as bare JSON. Only the name tells it from an answer in JSON.
    if calls and not text[end:].strip() and all(call.name in offered for call in calls):
        return "", tuple(calls)
    prose, calls, position = "", [], 0
    while opening := _OPENING.search(text, position):
        found, end = _calls_at(text, opening.end(), opening["llama"] or opening["mistral"])
        if end == opening.end():
            prose += text[position:end]
        else:
            prose += text[position : opening.start()]
            calls += found
            if closing := _CLOSING.match(text, end):
                end = closing.end()
        position = end
    return prose + text[position:], tuple(calls)


def _calls_at(text: str, position: int, name: str | None = None) -> tuple[list[ToolCall], int]:
    """The calls in a run of JSON values, and where the run ends. `name` takes bare arguments."""
    calls: list[ToolCall] = []
    while True:
        gap = _SEPARATOR.match(text, position)
        try:
            value, end = json.JSONDecoder().raw_decode(text, gap.end() if gap else position)
            value = clean(value)
        except (ValueError, RecursionError, InvalidInputError):
            return calls, position
        if name:
            return [ToolCall(name, value)], end
        items = value if isinstance(value, list) else [value]
        if not all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
            return calls, position
        calls += [ToolCall(item["name"], _arguments(item)) for item in items]
        position = end


def _arguments(call: dict[str, Any]) -> Any:
    arguments = call.get("arguments", call.get("parameters", {}))
    try:
        return parse_json(arguments) if isinstance(arguments, str) else arguments
    except InvalidInputError:
        return arguments


def function_of(tool: ToolDefinition) -> dict[str, Any]:
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return {"name": tool.name, "description": tool.description or "", "parameters": parameters}


def write_tools(tools: Sequence[ToolDefinition]) -> str:
    example = write_calls([ToolCall("tool_name", {"argument": "value"})])
    return (
        f"You have access to the following tools:\n<tools>{_dump(list(map(function_of, tools)))}"
        f"</tools>\nTo call a tool, reply in this format:\n{example}"
    )


def write_calls(calls: Sequence[ToolCall]) -> str:
    listed = [{"name": call.name, "arguments": call.arguments or {}} for call in calls]
    return f"<tool_call>{_dump(listed)}</tool_call>"


def write_result(result: str) -> str:
    return f"<tool_response>{result}</tool_response>"


def _dump(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
