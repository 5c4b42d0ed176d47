"""Requests and responses of OpenAI's Chat Completions API, which most servers speak too."""

import json
from typing import Any

from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import parse_json
from sidecar.providers.meter import prompt_tokens, text_tokens
from sidecar.providers.model import Completion
from sidecar.providers.server.api import (
    ApiRequest,
    ApiResponse,
    Body,
    Position,
    charged,
    parameters_of,
    present,
    read_as,
    tokens_of,
)
from sidecar.providers.server.prompt_caching import cache_key

# Gemini's documented value for a call whose real signature is not at hand.
NO_SIGNATURE = "skip_thought_signature_validator"
_BROKEN = ("error", "abort", "insufficient_system_resource", "malformed_function_call")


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


class _Choice(Struct, frozen=True):
    message: _Message | None = None  # Azure leaves it out of a choice that it has filtered.
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None

    @property
    def positions(self) -> list[Position]:
        return (self.logprobs.content or []) if self.logprobs else []

    def completion(self, reasoned: bool) -> Completion:
        message, finish = self.message or _Message(), (self.finish_reason or "").lower()
        filtered = finish.startswith("content_filter")
        if self.message is None and not filtered:
            raise InvalidInputError("a choice has no message")
        content = message.content
        if isinstance(content, list):
            content = "".join(str(part.get("text") or "") for part in content)
        functions = [call.function for call in message.tool_calls or ()]
        return Completion(
            (content or "").strip(),
            tuple(ToolCall(each.name, read_arguments(each.arguments)) for each in functions),
            tokens_of(self.positions),
            cut=finish == "length",
            reasoned=bool(reasoned or message.reasoning or message.reasoning_content),
            filtered=filtered,
            refused=bool(message.refusal) or finish == "refusal",
            broken=any(word in finish for word in _BROKEN),
        )


class _Details(Struct, frozen=True):
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None


class _Usage(Struct, frozen=True):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None

    @property
    def has_thoughts(self) -> bool:
        if self.completion_tokens_details and self.completion_tokens_details.reasoning_tokens:
            return True
        # Gemini counts them in the total alone.
        if self.prompt_tokens is None or self.completion_tokens is None:
            return False
        return (self.total_tokens or 0) > self.prompt_tokens + self.completion_tokens

    @property
    def tokens(self) -> int:
        parts = (self.prompt_tokens or 0) + (self.completion_tokens or 0)
        reads = (self.prompt_tokens_details or _Details()).cached_tokens
        return charged(max(parts, self.total_tokens or 0), reads)


class _Response(Struct, frozen=True):
    choices: list[_Choice]
    id: Any = None
    usage: _Usage | None = None
    timings: Any = None  # Only llama.cpp's server sends it.


def read_response(data: bytes, chat: ChatRequest) -> tuple[ApiResponse, bool]:
    """The response, and whether llama.cpp sent it."""
    response = read_as(data, _Response)
    if not response.choices:
        raise InvalidInputError("it has no choices")
    usage = response.usage or _Usage()
    completions = [choice.completion(usage.has_thoughts) for choice in response.choices]
    tokens = usage.tokens or prompt_tokens(chat) + sum(map(_written, response.choices))
    read = ApiResponse(completions, str(response.id or ""), tokens, response.choices[0].positions)
    return read, response.timings is not None


def _written(choice: _Choice) -> int:
    """An estimate of all that the model is known to have written, its thoughts included."""
    message = choice.message or _Message()
    calls = [f"{each.function.name}{each.function.arguments}" for each in message.tool_calls or ()]
    texts = (message.content, message.refusal, message.reasoning_content or message.reasoning)
    return text_tokens("".join([*calls, *(str(text) for text in texts if text)]))


def request_body(request: ApiRequest) -> Body:
    chat, signed = request.chat, "unsigned_calls" in request.without
    length = "max_completion_tokens" if "max_tokens" in request.without else "max_tokens"
    return {length: request.max_tokens} | present(
        messages=[_message(message, signed) for message in chat.messages],
        tools=[{"type": "function", "function": function_of(t, request)} for t in chat.tools],
        tool_choice=_tool_choice(chat),
        response_format=chat.response_format,
        stop=list(request.stop),
        n=request.n if request.n > 1 else None,
        seed=request.seed,
        temperature=request.temperature,
        top_p=request.top_p,
        logprobs=request.logprobs,
        top_logprobs=request.top_logprobs,
        reasoning_effort=request.effort,
        prompt_cache_key=None if request.cached is None else cache_key(chat, request.cached),
    )


def _message(message: Message, signed: bool) -> Body:
    body: Body = {"role": message.role, "content": message.content or ""}
    if message.tool_calls:
        body["content"] = message.content or None
        body["tool_calls"] = [_call(call) for call in message.tool_calls]
        if signed:
            body["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": NO_SIGNATURE}}
    if message.role == "tool":
        body["tool_call_id"] = message.tool_call_id
    return body


def _call(call: ToolCall) -> Body:
    function = {"name": call.name, "arguments": written_arguments(call)}
    return {"id": call.id, "type": "function", "function": function}


def _tool_choice(chat: ChatRequest) -> Body | str | None:
    if chat.forced_tool:
        return {"type": "function", "function": {"name": chat.forced_tool}}
    return chat.tool_choice


def function_of(tool: ToolDefinition, request: ApiRequest) -> Body:
    return present(
        name=tool.name,
        description=tool.description,
        parameters=parameters_of(tool),
        strict=tool.strict and request.strict,
    )


def written_arguments(call: ToolCall) -> str:
    arguments = {} if call.arguments is None else call.arguments
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def read_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return arguments
    try:
        return parse_json(arguments or "{}")
    except InvalidInputError:
        return arguments
