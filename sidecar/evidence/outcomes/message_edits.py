"""Finds where a tool's result lies in the request, and rewrites it there."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest
from sidecar.domain.turn import ToolUse
from sidecar.parsing.literals import parse_value

# How a text may have been written into a prompt.
SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: " ".join(text.split()),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    lambda text: repr(text)[1:-1],
)


class MessageEdit(NamedTuple):
    """`text` stands, or is to stand, from `start` to `end` in one message."""

    message: int
    start: int
    end: int
    text: str

    def saying(self, text: str) -> "MessageEdit":
        return self._replace(text=text)

    def overlaps(self, other: "MessageEdit") -> bool:
        return self.message == other.message and self.start < other.end and other.start < self.end


class ToolOutcome(NamedTuple):
    """One thing that a tool could have given, and the edits that put it into the request."""

    name: str
    weight: float
    edits: tuple[MessageEdit, ...]


def edited(request: ChatRequest, edits: Iterable[MessageEdit]) -> ChatRequest:
    messages = list(request.messages)
    for index, start, end, text in sorted(edits, reverse=True):
        content = messages[index].content or ""
        messages[index] = replace(messages[index], content=content[:start] + text + content[end:])
    return replace(request, messages=tuple(messages))


def tool_message(
    request: ChatRequest, use: ToolUse, taken: Iterable[MessageEdit]
) -> MessageEdit | None:
    """The latest message that answers this call, and that no other call has `taken`."""
    calls = {call.id: call for message in request.messages for call in message.tool_calls}
    used = {passage.message for passage in taken}
    asked = max((i for i, each in enumerate(request.messages) if each.role == "user"), default=-1)
    matches = []
    for whole in _messages(request):
        message = request.messages[whole.message]
        if message.role != "tool" or whole.message in used:
            continue
        call = calls.get(message.tool_call_id)
        same_result = parse_value(whole.text) == use.result
        same_tool = call is not None and call.name == use.name
        same_arguments = call is not None and call.arguments == use.arguments
        # Examples and earlier turns call the same tool.
        if same_result or (same_tool and (same_arguments or whole.message > asked)):
            matches.append(((same_result, same_tool, same_arguments), whole))
    return max(matches)[1] if matches else None


def pasted_whole(request: ChatRequest, result: Any) -> MessageEdit | None:
    """Where the app printed a structured result into its prompt."""
    if not isinstance(result, dict | list):
        return None
    forms = _printed(result)
    for whole in prompts(request):
        for form in forms:
            if (start := whole.text.rfind(form)) >= 0:
                return MessageEdit(whole.message, start, start + len(form), form)
    return None


def prompts(request: ChatRequest) -> Iterator[MessageEdit]:
    """What the model was told, latest first: examples and earlier turns come before the result."""
    return (
        each for each in _messages(request) if request.messages[each.message].role != "assistant"
    )


def _messages(request: ChatRequest) -> Iterator[MessageEdit]:
    for index, message in reversed(list(enumerate(request.messages))):
        if message.content:
            yield MessageEdit(index, 0, len(message.content), message.content)


def _printed(value: Any) -> list[str]:
    layouts: list[dict[str, Any]] = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": 4}]
    as_json = [
        json.dumps(value, ensure_ascii=escaped, **layout)
        for layout in layouts
        for escaped in (True, False)
    ]
    return list(dict.fromkeys([*as_json, repr(value)]))
