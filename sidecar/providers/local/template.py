"""Turns a request into the text that a model reads, leaving out none of it."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from jinja2 import TemplateError

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import digest
from sidecar.providers.local.tool_call_text import (
    function_of,
    write_calls,
    write_result,
    write_tools,
)

_REFUSALS = (TemplateError, TypeError, ValueError, LookupError)
_ASKED = Message("user", "Hello")


class Template:
    """Uses the model's own template for what it shows, and writes the rest into the messages.

    Many templates drop tools, calls or results without a word, so each is tried once.
    """

    def __init__(self, tokenizer: Any, encoder_decoder: bool) -> None:
        self._tokenizer = tokenizer
        self._encoder_decoder = encoder_decoder
        self.native = bool(tokenizer.chat_template)
        # A model with no template would go on to write the user's next turn.
        self.transcript = not self.native and not encoder_decoder
        self.stop = ("\nUser:",) if self.transcript else ()
        tool = ToolDefinition("probe_tool")
        call = Message("assistant", tool_calls=(ToolCall("probe_call", {}, "1"),))
        result = Message("tool", "probe_result", tool_call_id="1")
        self._shows_system = self._shows(
            [Message("system", "probe_rule"), _ASKED], [], "probe_rule"
        )
        self._shows_tools = self._shows([_ASKED], [tool], "probe_tool")
        self._shows_calls = self._shows(
            [_ASKED, call, result], [tool], "probe_call", "probe_result"
        )

    def render(self, request: ChatRequest, reply: Message | None = None) -> str:
        """The text up to where the reply starts; or, given a reply, the text through it."""
        if not request.messages:
            raise InvalidInputError("the request has no messages")
        messages = [*request.messages, reply] if reply else list(request.messages)
        if not self.native:
            return self._transcribe(_without_calls(_with_tools(messages, request.tools)), not reply)
        tools = request.tools if self._shows_tools else ()
        refusal = None
        for form in self._forms(messages if tools else _with_tools(messages, request.tools)):
            try:
                return self._apply(form, tools, not reply)
            except _REFUSALS as error:
                refusal = error
        raise InvalidInputError(f"the model's chat template refuses the request: {refusal}")

    def around_tool_name(self, request: ChatRequest) -> tuple[str, str]:
        """The text of a reply that calls a tool: what comes before the tool's name, and after."""
        call = ToolCall("probe_call", {"argument": 1}, "1")
        text = write_calls([call])
        if self.native:
            prompt = self.render(request)
            whole = self.render(request, Message("assistant", tool_calls=(call,)))
            text = whole.removeprefix(prompt) if whole.startswith(prompt) else ""
        head, found, rest = text.partition(call.name)
        if not found:
            raise InvalidInputError("the model's chat template does not show how a call starts")
        return head, rest

    def _forms(self, messages: list[Message]) -> Iterator[list[Message]]:
        """The conversation in ever simpler forms."""
        if not self._shows_system:
            messages = _without_system(messages)
        if self._shows_calls:
            yield messages
        yield _merged(_without_calls(messages))
        yield _merged(_without_system(_without_calls(messages)))

    def _shows(self, messages: list[Message], tools: list[ToolDefinition], *marks: str) -> bool:
        try:
            text = self._apply(messages, tools, True) if self.native else ""
        except _REFUSALS:
            return False
        return all(mark in text for mark in marks)

    def _apply(self, messages: list[Message], tools: Sequence[ToolDefinition], ask: bool) -> str:
        names = {call.id: call.name for message in messages for call in message.tool_calls}
        text: str = self._tokenizer.apply_chat_template(
            [_as_dict(message, names) for message in messages],
            tools=[{"type": "function", "function": function_of(tool)} for tool in tools] or None,
            add_generation_prompt=ask,
            tokenize=False,
        )
        return text

    def _transcribe(self, messages: list[Message], ask: bool) -> str:
        if self._encoder_decoder and all(message.role != "assistant" for message in messages):
            return "\n\n".join(message.content or "" for message in messages)
        lines = [f"{message.role.capitalize()}: {message.content or ''}" for message in messages]
        return "\n".join([*lines, "Assistant:"] if ask else lines)


def _as_dict(message: Message, names: dict[str | None, str]) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content or ""}
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": _short_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments or {}},
            }
            for call in message.tool_calls
        ]
    if message.role == "tool":
        fields["tool_call_id"] = _short_id(message.tool_call_id)
        fields["name"] = names.get(message.tool_call_id, "")
    return fields


def _short_id(call_id: str | None) -> str:
    """Mistral's templates insist on nine letters and digits."""
    return call_id if call_id and len(call_id) == 9 and call_id.isalnum() else digest(call_id)[:9]


def _with_tools(messages: list[Message], tools: Sequence[ToolDefinition]) -> list[Message]:
    if not tools:
        return messages
    first, *rest = messages
    if first.role != "system":
        return [Message("system", write_tools(tools)), *messages]
    return [Message("system", f"{first.content or ''}\n\n{write_tools(tools)}"), *rest]


def _without_calls(messages: list[Message]) -> list[Message]:
    def plain(message: Message) -> Message:
        if message.role == "tool":
            return Message("user", write_result(message.content or ""))
        if message.tool_calls:
            return Message(message.role, (message.content or "") + write_calls(message.tool_calls))
        return message

    return [plain(message) for message in messages]


def _without_system(messages: list[Message]) -> list[Message]:
    return _merged(
        [Message("user", each.content) if each.role == "system" else each for each in messages]
    )


def _merged(messages: list[Message]) -> list[Message]:
    """Joins the user's consecutive messages, for templates that want the roles to alternate."""
    merged: list[Message] = []
    for role, run in groupby(messages, key=lambda message: message.role):
        if role == "user":
            merged.append(Message(role, "\n\n".join(message.content or "" for message in run)))
        else:
            merged += run
    return merged
