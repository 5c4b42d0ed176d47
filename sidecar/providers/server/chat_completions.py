"""Requests and responses of the chat completions API."""

import json
import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Message, Token, ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import parse_json
from sidecar.providers.model import Completion, ReplyProbabilities

Body = dict[str, Any]
_ROUNDING = 1e-3


class Alternative(Struct, frozen=True):
    token: str = ""
    logprob: float | None = None


class Position(Alternative, frozen=True):
    top_logprobs: list[Alternative] | None = None


class _Logprobs(Struct, frozen=True):
    content: list[Position] | None = None


class _Function(Struct, frozen=True):
    name: str
    arguments: Any = None


class _Call(Struct, frozen=True):
    function: _Function


class _Message(Struct, frozen=True):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_Call] | None = None
    reasoning: Any = None
    reasoning_content: Any = None


_NO_MESSAGE = _Message()


class Choice(Struct, frozen=True):
    message: _Message = _NO_MESSAGE  # Azure leaves it out of a choice that it has filtered.
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def text(self) -> str:
        content = self.message.content
        if isinstance(content, list):
            content = "".join(str(part.get("text") or "") for part in content)
        return (content or self.message.refusal or "").strip()

    @property
    def positions(self) -> list[Position]:
        return (self.logprobs.content or []) if self.logprobs else []

    @property
    def written(self) -> str:
        """All that the model is known to have written, for estimating its cost."""
        message = self.message
        calls = [
            f"{each.function.name}{each.function.arguments}" for each in message.tool_calls or ()
        ]
        return "".join(
            (self.text, *calls, str(message.reasoning_content or message.reasoning or ""))
        )

    def completion(self, reasoned: bool = False) -> Completion:
        calls = tuple(
            ToolCall(call.function.name, _parsed(call.function.arguments))
            for call in self.message.tool_calls or ()
        )
        tokens = tuple(Token(position.logprob, position.token) for position in self.positions)
        return Completion(
            self.text,
            calls,
            tokens or None,
            cut=self.finish_reason == "length",
            reasoned=bool(reasoned or self.message.reasoning or self.message.reasoning_content),
            filtered=(self.finish_reason or "").startswith("content_filter"),
        )


class _ReplyUsage(Struct, frozen=True):
    reasoning_tokens: int | None = None


class _Usage(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    completion_tokens_details: _ReplyUsage | None = None

    @property
    def has_thoughts(self) -> bool:
        if self.completion_tokens_details and self.completion_tokens_details.reasoning_tokens:
            return True
        # Gemini counts them in the total alone.
        if self.prompt_tokens is None or self.completion_tokens is None:
            return False
        return (self.total_tokens or 0) > self.prompt_tokens + self.completion_tokens


class Response(Struct, frozen=True):
    choices: list[Choice]
    id: Any = None
    usage: _Usage | None = None
    timings: Any = None  # Only llama.cpp's server sends it.

    @property
    def tokens(self) -> int:
        """0 when the server does not say."""
        usage = self.usage or _Usage()
        parts = (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
        return max(parts, usage.total_tokens or 0, 0)

    def completions(self) -> list[Completion]:
        reasoned = self.usage is not None and self.usage.has_thoughts
        return [choice.completion(reasoned) for choice in self.choices]


def read_response(data: bytes) -> Response:
    try:
        response = msgspec.convert(parse_json(data), Response, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None
    if not response.choices:
        raise InvalidInputError("it has no choices")
    if any(
        each.message is _NO_MESSAGE and not each.completion().filtered for each in response.choices
    ):
        raise InvalidInputError("a choice has no message")
    return response


def request_body(request: ChatRequest) -> Body:
    """What the original call asked, without its sampling settings."""
    body: Body = {"messages": [_message(message) for message in request.messages]}
    if request.tools:
        body["tools"] = [_tool(tool) for tool in request.tools]
    if request.stop:
        body["stop"] = list(request.stop)
    if request.response_format:
        body["response_format"] = request.response_format
    return body


def _message(message: Message) -> Body:
    body: Body = {"role": message.role, "content": message.content or ""}
    if message.tool_calls:
        body["content"] = message.content or None
        body["tool_calls"] = [_call(call) for call in message.tool_calls]
    if message.role == "tool":
        body["tool_call_id"] = message.tool_call_id
    return body


def _call(call: ToolCall) -> Body:
    arguments = {} if call.arguments is None else call.arguments
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _tool(tool: ToolDefinition) -> Body:
    function: Body = {"name": tool.name}
    if tool.description:
        function["description"] = tool.description
    function["parameters"] = tool.parameters or {"type": "object", "properties": {}}
    return {"type": "function", "function": function}


def _parsed(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments
    try:
        return parse_json(arguments or "{}")
    except InvalidInputError:
        return arguments


def probabilities_along(choice: Choice, options: Sequence[str]) -> ReplyProbabilities:
    """Credit each token that was not drawn to the one option that it leads to.

    A server does not show how such a branch goes on, so it is taken to end as its option does.
    That is trusted only when the drawn reply is itself an option. A branch that could lead to
    several options, or to none, is left out, and the caller samples if too much is.
    """
    if choice.text not in options or choice.finish_reason == "length":
        return ReplyProbabilities(problem="the reply was none of the options")
    positions = _visible(choice)
    if not positions or not all(map(_is_distribution, positions)):
        return ReplyProbabilities(problem="the server gave no usable top logprobs")
    probabilities = dict.fromkeys(options, 0.0)
    lengths = {choice.text: len(positions)}
    written, reach = "", 1.0
    for position in positions:
        for other in position.top_logprobs or ():
            if other.token != position.token and (option := _goal(written + other.token, options)):
                probabilities[option] += reach * _probability(other.logprob)
        written += position.token
        reach *= _probability(position.logprob)
    probabilities[choice.text] += reach
    return ReplyProbabilities(probabilities, lengths=lengths)


def _visible(choice: Choice) -> list[Position]:
    """The positions that spell the reply, without an end token; none if they spell another text."""
    written = ""
    for count, position in enumerate(choice.positions, 1):
        written += position.token
        if written.strip() == choice.text:
            return choice.positions[:count]
    return []


def _is_distribution(position: Position) -> bool:
    top = position.top_logprobs or []
    logprobs = [each.logprob for each in (position, *top)]
    if len(top) < 2 or any(logprob is not None and logprob > _ROUNDING for logprob in logprobs):
        return False
    return sum(_probability(each.logprob) for each in top) <= 1 + _ROUNDING


def _probability(logprob: float | None) -> float:
    return 0.0 if logprob is None else math.exp(min(logprob, 0.0))


def _goal(start: str, options: Sequence[str]) -> str | None:
    start = start.strip()
    reachable = [option for option in options if start and option.startswith(start)]
    spellings = {re.sub(r"\W+$", "", option.casefold()) for option in reachable}
    return min(reachable, key=len) if len(spellings) == 1 else None
