"""Anthropic's Messages API, through the `anthropic` client."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anthropic
from msgspec import Struct

from sidecar.config.resample import ModelSettings
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.providers.model import Completion
from sidecar.providers.server.api import (
    ApiRequest,
    ApiResponse,
    Body,
    Send,
    StatusError,
    TransportError,
    charged,
    parameters_of,
    present,
    read_as,
    schema_of,
    tls_context,
)
from sidecar.providers.server.dialogue import dialogue_of

_CACHE = {"cache_control": {"type": "ephemeral"}}
_CUT = ("max_tokens", "model_context_window_exceeded")
_KNOWN_ENDS = ("end_turn", "stop_sequence", "tool_use", "refusal", *_CUT)


class _Block(Struct, frozen=True):
    type: str
    text: str = ""
    name: str = ""
    input: Any = None


class _Usage(Struct, frozen=True):
    input_tokens: int | None = None  # Without those of the cache.
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    output_tokens_details: dict[str, Any] | None = None


class _Response(Struct, frozen=True):
    content: list[_Block]
    id: str = ""
    stop_reason: str | None = None
    usage: _Usage = _Usage()


class AnthropicApi:
    # The version of the API that this client speaks refuses `temperature` and `top_p`.
    fields: Mapping[str, str] = {
        "cached": r"cache_control",
        "stop": r"stop.sequence",
        "strict": r"\bstrict\b|tools\.\d+\.custom",
        "effort": r"\beffort\b",
    }
    most_choices: int | None = 1
    default_temperature: float | None = 1.0
    credentials = "`api_key_env`"

    def __init__(self, settings: ModelSettings, model: str, key: str | None) -> None:
        self.url = settings.base_url or "https://api.anthropic.com"
        self._given = settings.extra_body | {"model": model}
        # Given none, the client would send ANTHROPIC_API_KEY to whatever server this is.
        self._key = key or "none"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        async with anthropic.AsyncAnthropic(
            base_url=self.url,
            api_key=self._key,
            max_retries=0,
            timeout=None,
            open_telemetry=False,
            http_client=anthropic.DefaultAsyncHttpxClient(
                verify=tls_context(), follow_redirects=False
            ),
        ) as client:
            yield partial(self._send, client)

    async def _send(self, client: anthropic.AsyncAnthropic, request: ApiRequest) -> ApiResponse:
        body = self._given | _request_body(request)
        try:
            data = await client.post("/v1/messages", body=body, cast_to=bytes)
        except anthropic.APIStatusError as error:
            raise StatusError(error.status_code, error.body, error.response.headers) from None
        except anthropic.APIConnectionError as error:
            raise TransportError(error.__cause__ or error) from None
        return _read_response(read_as(data, _Response))


def _request_body(request: ApiRequest) -> Body:
    chat, schema = request.chat, schema_of(request.chat)
    system, turns = dialogue_of(chat.messages, partial(_blocks, request.cached))
    tools = [
        present(
            name=tool.name,
            description=tool.description,
            input_schema=parameters_of(tool),
            strict=tool.strict and request.strict,
        )
        for tool in chat.tools
    ]
    if request.cached == 0 and tools:
        tools[-1] |= _CACHE
    return present(
        system=system,
        messages=[{"role": role, "content": blocks} for role, blocks in turns],
        tools=tools,
        tool_choice=_tool_choice(chat),
        max_tokens=request.max_tokens,
        stop_sequences=[stop for stop in request.stop if stop.strip()],
        output_config=present(
            effort=request.effort, format=schema and {"type": "json_schema", "schema": schema}
        ),
    )


def _blocks(cached: int | None, place: int, message: Message) -> list[Body]:
    blocks: list[Body] = []
    if message.role == "tool":
        result = present(content=message.content, is_error=message.failed and bool(message.content))
        blocks.append({"type": "tool_result", "tool_use_id": message.tool_call_id} | result)
    elif message.content:
        blocks.append({"type": "text", "text": message.content})
    for call in message.tool_calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}
        )
    if place + 1 == cached and blocks:
        blocks[-1] |= _CACHE
    return blocks


def _tool_choice(chat: ChatRequest) -> Body | None:
    if chat.forced_tool:
        return {"type": "tool", "name": chat.forced_tool}
    return {None: None, "none": {"type": "none"}, "required": {"type": "any"}}[chat.tool_choice]


def _read_response(response: _Response) -> ApiResponse:
    blocks, usage, reason = response.content, response.usage, response.stop_reason
    thoughts = (usage.output_tokens_details or {}).get("thinking_tokens")
    completion = Completion(
        "".join(block.text for block in blocks if block.type == "text").strip(),
        tuple(ToolCall(block.name, block.input) for block in blocks if block.type == "tool_use"),
        cut=reason in _CUT,
        reasoned=bool(thoughts) or any(block.type.endswith("thinking") for block in blocks),
        refused=reason == "refusal",
        broken=reason not in _KNOWN_ENDS,
    )
    reads = usage.cache_read_input_tokens
    counts = (usage.input_tokens, usage.cache_creation_input_tokens, reads, usage.output_tokens)
    return ApiResponse([completion], response.id, charged(sum(filter(None, counts)), reads))
