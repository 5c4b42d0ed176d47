"""Requests and responses of OpenAI's Responses API. It gives one reply to a request."""

from typing import Any

from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.providers.model import Completion
from sidecar.providers.server.api import (
    ApiRequest,
    ApiResponse,
    Body,
    Position,
    charged,
    present,
    read_as,
    tokens_of,
)
from sidecar.providers.server.openai_chat import function_of, read_arguments, written_arguments
from sidecar.providers.server.prompt_caching import cache_key

_LOWEST_LIMIT = 16


class _Part(Struct, frozen=True):
    type: str
    text: str = ""
    logprobs: list[Position] | None = None


class _Item(Struct, frozen=True):
    type: str
    content: list[_Part] | None = None
    name: str = ""
    arguments: Any = None


class _Details(Struct, frozen=True):
    reason: str | None = None
    reasoning_tokens: int | None = None
    cached_tokens: int | None = None


class _Usage(Struct, frozen=True):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct, frozen=True):
    output: list[_Item]
    id: str = ""
    status: str | None = None
    incomplete_details: _Details | None = None
    usage: _Usage | None = None


def read_response(data: bytes, request: ApiRequest) -> ApiResponse:
    response = read_as(data, _Response)
    usage, items = response.usage or _Usage(), response.output
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    positions = [position for part in parts for position in part.logprobs or ()]
    calls = [item for item in items if item.type == "function_call"]
    reason = (response.incomplete_details or _Details()).reason
    thoughts = (usage.output_tokens_details or _Details()).reasoning_tokens
    completion = Completion(
        "".join(part.text for part in parts if part.type == "output_text").strip(),
        tuple(ToolCall(call.name, read_arguments(call.arguments)) for call in calls),
        tokens_of(positions),
        # llama.cpp calls every reply completed.
        cut=reason == "max_output_tokens" or usage.output_tokens >= _limit(request),
        reasoned=bool(thoughts) or any(item.type == "reasoning" for item in items),
        filtered=reason == "content_filter",
        refused=any(part.type == "refusal" for part in parts),
        broken=response.status not in (None, "completed")
        and reason not in ("max_output_tokens", "content_filter"),
    )
    reads = (usage.input_tokens_details or _Details()).cached_tokens
    tokens = charged(usage.input_tokens + usage.output_tokens, reads)
    return ApiResponse([completion], response.id, tokens, positions)


def request_body(request: ApiRequest) -> Body:
    chat, forced = request.chat, request.chat.forced_tool
    # Left out, `store` is true, and so is a tool's `strict`.
    return {"store": False} | present(
        input=[item for message in chat.messages for item in _items(message)],
        tools=[{"type": "function", "strict": False} | function_of(t, request) for t in chat.tools],
        tool_choice={"type": "function", "name": forced} if forced else chat.tool_choice,
        text=present(format=_format(chat)),
        max_output_tokens=_limit(request),
        temperature=request.temperature,
        top_p=request.top_p,
        include=["message.output_text.logprobs"] if request.logprobs else None,
        top_logprobs=request.top_logprobs,
        reasoning=present(effort=request.effort),
        prompt_cache_key=None if request.cached is None else cache_key(chat, request.cached),
    )


def _limit(request: ApiRequest) -> int:
    return max(request.max_tokens, _LOWEST_LIMIT)


def _items(message: Message) -> list[Body]:
    text = message.content or ""
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": text}]
    # A call that had its item's `id` would need the reasoning item that came with it.
    calls = [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": written_arguments(call),
        }
        for call in message.tool_calls
    ]
    said = {"type": "message", "role": message.role, "content": text}
    return [said, *calls] if text or not calls else calls


def _format(chat: ChatRequest) -> Body | None:
    schema = (chat.response_format or {}).get("json_schema")
    if isinstance(schema, dict):
        return {"type": "json_schema", "name": "reply"} | schema
    return chat.response_format
