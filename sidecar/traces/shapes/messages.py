"""Chat messages in the shapes of OpenTelemetry, OpenAI, Anthropic, Gemini, Vercel and LangChain."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.chat import Role, ToolCall
from sidecar.domain.parsed_span import TracedMessage
from sidecar.parsing.json_values import clean
from sidecar.parsing.literals import parse_result, parse_value
from sidecar.traces.shapes import hosted
from sidecar.traces.shapes.values import as_json, first, mapping, name, sequence, structure, text

_ROLES: dict[str | None, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "AIMessageChunk": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXTS = ("text", "input_text", "output_text", "refusal")
_CALLS = ("tool_call", "tool-call", "tool_use", "function_call")
_RESULTS = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_MEDIA = ("blob", "uri", "file", "image", "image_url", "audio", "video", "document")
# Gemini and Bedrock name a part by its only key.
_KEYED = {
    "function_call": "tool_call",
    "functionCall": "tool_call",
    "toolUse": "tool_call",
    "function_response": "tool_result",
    "functionResponse": "tool_result",
    "toolResult": "tool_result",
    "inline_data": "blob",
    "inlineData": "blob",
}
_VERCEL_OUTPUTS = ("text", "json", "content", "error-text", "error-json")
_PLAIN_KEYS = frozenset({"role", "parts", "content", "finish_reason"})
_PLAIN_RESULT = {"type", "id", "response"}
_CALL_ID = ("call_id", "toolCallId", "tool_use_id", "toolUseId", "id")


def read_messages(value: Any) -> tuple[TracedMessage, ...]:
    """Read a list of messages. Each tool result becomes a message of its own."""
    messages: list[TracedMessage] = []
    for item in sequence(value):
        if isinstance(item, list):  # LangChain holds a batch of one conversation.
            messages += read_messages(item)
        elif said := _plain_message(item):
            _append(messages, said) if said.tool_calls else messages.append(said)
        elif isinstance(item, dict):
            for said in _read_message(unwrap_langchain(item)):
                _append(messages, said)
    return tuple(messages)


def read_answering(item: dict[str, Any], may_be_result: bool) -> list[TracedMessage]:
    """One output message, whatever role it claims. It may hold several, as `read_messages` has."""
    said = _plain_message(item)
    if said and (said.role == "assistant" or (said.role == "tool" and may_be_result)):
        return [said]
    role = "tool" if may_be_result and item.get("role") == "tool" else "assistant"
    return _read_message({**unwrap_langchain(item), "role": role})


def with_instructions(
    messages: tuple[TracedMessage, ...], instructions: Any
) -> tuple[TracedMessage, ...]:
    """Put a system prompt that was recorded apart in front, unless it is there already."""
    if not instructions or not messages:
        return messages
    content = instructions if isinstance(instructions, list) else text(instructions)
    system = _read_message({"role": "system", "content": content})[-1]
    recorded = "\n".join(said.content or "" for said in messages if said.role == "system")
    if not system.content or system.content in recorded:
        return messages
    return (system, *messages)


def read_tool_call(call: Any) -> ToolCall | None:
    if not isinstance(call, dict):
        return None
    function = mapping(call.get("function")) or call
    called = name(first(function, "name", "toolName"))
    if called is None:
        return None
    arguments = first(function, "arguments", "input", "args")
    if isinstance(arguments, str):
        parsed = structure(arguments or "{}")
        arguments = text(arguments) if parsed is None else parsed
    return ToolCall(called, clean(arguments), name(first(call, *_CALL_ID)))


def unwrap_langchain(item: dict[str, Any]) -> dict[str, Any]:
    """The fields of a serialised LangChain object."""
    if "lc" in item:
        return mapping(item.get("kwargs"))
    if "data" in item and "type" in item and "role" not in item:
        return mapping(item["data"]) or item
    return item


def _append(messages: list[TracedMessage], said: TracedMessage) -> None:
    """The Responses API lists each call of one reply, and its text, as separate items."""
    last = messages[-1] if messages else None
    adds_calls = said.tool_calls and not said.content
    if last and last.role == "assistant" and adds_calls and last.hosted == said.hosted:
        messages[-1] = replace(last, tool_calls=last.tool_calls + said.tool_calls)
    else:
        messages.append(said)


def _plain_message(item: Any) -> TracedMessage | None:
    """A short cut for most messages: a role and one text, call or result, and nothing else."""
    if not isinstance(item, dict) or not _PLAIN_KEYS.issuperset(item):
        return None
    role, content = item.get("role"), item["parts"] if "parts" in item else item.get("content")
    if isinstance(content, list) and len(content) == 1 and isinstance(part := content[0], dict):
        kind = part.get("type")
        if kind == "tool_call" and role == "assistant":
            if call := read_tool_call(part):
                return TracedMessage(role, None, (call,), hosted=_is_hosted(part, call))
            return None
        if kind == "tool_call_response" and role == "tool" and part.keys() == _PLAIN_RESULT:
            return _result(part["response"], name(part["id"]), {})
        content = kind == "text" and part.get("content")
    if role in ("system", "user", "assistant") and (content := text(content)):
        return TracedMessage(role, content)
    return None


def _read_message(item: dict[str, Any]) -> list[TracedMessage]:
    kind = item.get("type")
    if kind in _CALLS or kind in _RESULTS or kind in hosted.ITEMS:
        return _read_assistant([item], {})
    if item.get("role") == "tool-response":
        return _observation(item)
    role = _ROLES.get(name(item.get("role") or kind))
    if role is None:
        return []
    content = item["parts"] if "parts" in item else item.get("content")
    if role == "tool" and not _holds_results(content):
        call_id = name(first(item, "tool_call_id", "id"))
        return [_result(content, call_id, item)]
    if content is None:
        content = item.get("refusal")
    parts = content if isinstance(content, list) else [content]
    return _read_assistant(parts, item) if role == "assistant" else _read_parts(role, parts, item)


def _observation(item: dict[str, Any]) -> list[TracedMessage]:
    """smolagents sends results and errors as the user's text, with no call that they belong to."""
    said = (_result_text(item.get("content")) or "").removeprefix("Observation:\n")
    return [TracedMessage("user", f"Observation:\n{said}")]


def _read_assistant(parts: list[Any], item: dict[str, Any]) -> list[TracedMessage]:
    """One message may hold calls that the provider ran, their results, and what followed them."""
    messages: list[TracedMessage] = []
    run: list[Any] = []
    closed = False  # The provider has run a tool, so the next text or call is a new message.
    for given in parts:
        ordinary = hosted.ordinary_parts(given) if isinstance(given, dict) else None
        for part in [given] if ordinary is None else ordinary:
            kind, fields = _typed(part)
            is_hosted = kind in _CALLS and _is_hosted(fields, read_tool_call(fields))
            if closed and not is_hosted and (kind in _TEXTS or kind in _CALLS):
                messages += _read_parts("assistant", run, {})
                run, closed = [], False
            run.append(part)
            closed = closed or is_hosted or kind in _RESULTS
    return messages + _read_parts("assistant", run, item)


def _is_hosted(raw: dict[str, Any], call: ToolCall | None) -> bool:
    return call is not None and hosted.ran_at_provider(raw, call.name, call.id)


def _holds_results(content: Any) -> bool:
    return any(_typed(part)[0] in _RESULTS for part in sequence(content))


def _typed(part: Any) -> tuple[Any, dict[str, Any]]:
    if not isinstance(part, dict):
        return "text", {"text": part}
    if kind := part.get("type"):
        return kind, part
    for key, keyed_kind in _KEYED.items():
        if part.get(key):
            return keyed_kind, mapping(part[key])
    return (None if part.get("thought") else "text"), part


def _read_parts(role: Role, parts: list[Any], item: dict[str, Any]) -> list[TracedMessage]:
    texts: list[str] = []
    results: list[TracedMessage] = []
    raw_calls: list[Any] = []
    media = False
    for raw in parts:
        kind, part = _typed(raw)
        if kind in _TEXTS:
            if (piece := text(first(part, "content", "text", "refusal"))) is not None:
                texts.append(piece)
        elif kind in _CALLS:
            raw_calls.append(part)
        elif kind in _RESULTS:
            result = first(part, "response", "result", "output", "content")
            results.append(_result(result, name(first(part, *_CALL_ID)), part))
        elif isinstance(kind, str) and kind.removeprefix("input_") in _MEDIA:
            media = True
            texts.append(f"[{name(part.get('modality')) or kind.removesuffix('_url')}]")
    # Some libraries list a call both ways.
    raw_calls = raw_calls or sequence(item.get("tool_calls")) or [item.get("function_call")]
    read = [(raw, call) for raw in raw_calls if (call := read_tool_call(raw))]
    calls = tuple(call for _, call in read)
    if results and not texts and not calls:
        return results
    content = ("" if role == "assistant" else "\n").join(texts) if texts else None
    answered = {result.tool_call_id for result in results}
    ran = bool(read) and all(call.id in answered or _is_hosted(raw, call) for raw, call in read)
    said = TracedMessage(
        role, (content or None) if calls else content, calls, media=media, hosted=ran
    )
    return [said, *results] if calls else [*results, said]


def _result(value: Any, call_id: str | None, holder: dict[str, Any]) -> TracedMessage:
    if isinstance(value, str) and not holder:
        return TracedMessage("tool", text(value), tool_call_id=call_id, failed=_says_failed(value))
    failed = bool(first(holder, "is_error", "isError")) or holder.get("status") == "error"
    if isinstance(value, dict) and value.keys() == {"type", "value"}:
        kind = value["type"]
        if kind in _VERCEL_OUTPUTS:
            value, failed = value["value"], kind.startswith("error")
    tool = name(first(holder, "name", "toolName"))
    content = _result_text(value)
    failed = failed or _says_failed(content or "")
    return TracedMessage("tool", content, tool_call_id=call_id, name=tool, failed=failed)


def _says_failed(content: str) -> bool:
    """Apps pass an MCP result on whole, with its flag. Few others are worth parsing here."""
    may_say = "isError" in content or "is_error" in content or "jsonrpc" in content
    return may_say and parse_result(content)[1]


def _result_text(value: Any) -> str | None:
    """The text that the model saw."""
    if value is None or isinstance(value, str):
        return text(value)
    blocks = [mapping(block) for block in sequence(value)]
    if len(blocks) == 1 and blocks[0].keys() in ({"json"}, {"text"}):  # Bedrock
        return _result_text(first(blocks[0], "json", "text"))
    if blocks and all(block.get("type") in _TEXTS for block in blocks):
        pieces = [text(first(block, "text", "content")) for block in blocks]
        return _joined([piece for piece in pieces if piece is not None]) if any(pieces) else None
    return as_json(value)


def _joined(pieces: list[str]) -> str:
    """The blocks on lines of their own, unless that would lose the list that they stand for."""
    joined = "\n".join(pieces)
    if len(pieces) == 1:
        return joined
    meant = parse_value([{"type": "text", "text": piece} for piece in pieces])
    return joined if parse_value(joined) == meant else as_json(meant)
