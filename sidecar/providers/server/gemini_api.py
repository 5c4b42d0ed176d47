"""The Gemini API, through the `google-genai` client. It caches a repeated start by itself."""

import base64
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import httpx
from google import genai
from google.genai import errors, types
from msgspec import Struct

from sidecar.config.resample import ModelSettings
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.domain.errors import InvalidInputError
from sidecar.providers.model import Completion
from sidecar.providers.server.api import (
    Alternative,
    ApiRequest,
    ApiResponse,
    Body,
    Position,
    Send,
    StatusError,
    TransportError,
    charged,
    parameters_of,
    present,
    read_as,
    schema_of,
    tls_context,
    tokens_of,
)
from sidecar.providers.server.dialogue import dialogue_of
from sidecar.providers.server.failures import AccessError
from sidecar.providers.server.openai_chat import NO_SIGNATURE, read_arguments

# The client sends bytes as base64, and the API wants to see that very text.
_SIGNATURE = base64.urlsafe_b64decode(NO_SIGNATURE)
# A trace may supply the name, and the client puts it in the URL as it is.
_MODEL_NAME = re.compile(r"((models|tunedModels)/)?[\w-]+(\.[\w-]+)*", re.ASCII)
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR")
_THINKING: dict[str | None, Body] = {
    "none": {"thinking_budget": 0},
    **{level: {"thinking_level": level.upper()} for level in ("minimal", "low", "medium", "high")},
    **{level: {"thinking_level": "XHIGH"} for level in ("xhigh", "max")},
}


class _Call(Struct, frozen=True):
    name: str
    args: dict[str, Any] = {}


class _Part(Struct, frozen=True, rename="camel"):
    text: str = ""
    thought: bool = False
    function_call: _Call | None = None


class _Content(Struct, frozen=True):
    parts: list[_Part] = []


class _Token(Struct, frozen=True, rename="camel"):
    token: str = ""
    log_probability: float | None = 0.0  # Protobuf's JSON leaves a zero out.


class _Rivals(Struct, frozen=True):
    candidates: list[_Token] = []


class _Logprobs(Struct, frozen=True, rename="camel"):
    chosen_candidates: list[_Token] = []
    top_candidates: list[_Rivals] = []


class _Candidate(Struct, frozen=True, rename="camel"):
    content: _Content | None = None
    finish_reason: str = "STOP"
    logprobs_result: _Logprobs | None = None


class _Usage(Struct, frozen=True, rename="camel"):
    total_token_count: int = 0
    thoughts_token_count: int = 0
    cached_content_token_count: int = 0


class _Response(Struct, frozen=True, rename="camel"):
    candidates: list[_Candidate] = []
    response_id: str = ""
    prompt_feedback: dict[str, Any] = {}
    usage_metadata: _Usage = _Usage()


class GeminiApi:
    fields: Mapping[str, str] = {
        "signatures": r"thought.?signature",
        "n": r"candidate.?count|(multiple|one) candidate",
        "seed": r"\bseed\b",
        "top_p": r"\btop.?p\b",
        "top_logprobs": r"logprobs.*(range|between)",
        "logprobs": r"logprobs",
        "stop": r"stop.?sequences",
        "temperature": r"\btemperature\b",
        "effort": r"thinking",
    }
    most_choices: int | None = 8
    default_temperature: float | None = 1.0
    credentials = "`api_key_env`"

    def __init__(self, settings: ModelSettings, model: str, key: str | None) -> None:
        self.url = settings.base_url or "https://generativelanguage.googleapis.com"
        self._settings, self._model = settings, model
        # Given none, the client would send GEMINI_API_KEY to whatever server this is.
        self._key = key or "none"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        tls = tls_context()
        # The client's own connections would follow redirects, and load the certificates anew.
        async with httpx.AsyncClient(verify=tls, timeout=None) as http:
            options = types.HttpOptions(
                base_url=self.url,
                httpx_async_client=http,
                client_args={"verify": tls},
                async_client_args={"ssl": tls},
                extra_body=self._settings.extra_body,
            )
            with genai.Client(vertexai=False, api_key=self._key, http_options=options) as client:
                yield partial(self._send, client)

    async def _send(self, client: genai.Client, request: ApiRequest) -> ApiResponse:
        if not _MODEL_NAME.fullmatch(self._model):
            raise AccessError("the model's name is not one of Gemini's; set the backend's `model`")
        names = {call.id: call.name for said in request.chat.messages for call in said.tool_calls}
        parts_of = partial(_parts, request, names)
        system, turns = dialogue_of(request.chat.messages, parts_of, results_role="tool")
        contents: list[Any] = [
            {"role": "model" if role == "assistant" else "user", "parts": parts}
            for role, parts in turns
        ]
        try:
            answered = await client.aio.models.generate_content(
                model=self._model, contents=contents, config=_config(request, system)
            )
        except errors.APIError as error:
            headers = getattr(error.response, "headers", {})
            raise StatusError(error.code, error.details, headers) from None
        except httpx.RequestError as error:
            raise TransportError(error) from None
        body = answered.sdk_http_response and answered.sdk_http_response.body
        return _read_response(read_as(body or "", _Response), request.n)


def _config(request: ApiRequest, system: list[Body]) -> types.GenerateContentConfig:
    chat = request.chat
    functions = [
        present(name=t.name, description=t.description, parameters_json_schema=parameters_of(t))
        for t in chat.tools
    ]
    return types.GenerateContentConfig(
        should_return_http_response=True,
        automatic_function_calling=types.AutomaticFunctionCallingConfig(disable=True),
        automatic_continuation=False,
        **present(
            system_instruction=present(parts=system),
            tools=functions and [{"function_declarations": functions}],
            tool_config=present(function_calling_config=_tool_choice(chat)),
            response_mime_type=chat.response_format and "application/json",
            response_json_schema=schema_of(chat),
            max_output_tokens=request.max_tokens,
            stop_sequences=list(request.stop),
            candidate_count=request.n if request.n > 1 else None,
            seed=request.seed,
            temperature=request.temperature,
            top_p=request.top_p,
            response_logprobs=request.logprobs,
            logprobs=request.top_logprobs,
            thinking_config=_THINKING.get(request.effort),
        ),
    )


def _parts(
    request: ApiRequest, names: Mapping[str | None, str], place: int, message: Message
) -> list[Body]:
    if message.role == "tool":
        name = names.get(request.chat.messages[place].tool_call_id)
        result = read_arguments(message.content) if message.content else ""
        if not isinstance(result, dict):
            result = {"error" if message.failed else "output": message.content or ""}
        return [
            {"function_response": {"id": message.tool_call_id, "name": name, "response": result}}
        ]
    calls: list[Body] = [
        {"function_call": {"id": call.id, "name": call.name, "args": call.arguments}}
        for call in message.tool_calls
    ]
    if calls and "signatures" not in request.without:
        calls[0]["thought_signature"] = _SIGNATURE
    return [{"text": message.content}, *calls] if message.content else calls


def _tool_choice(chat: ChatRequest) -> Body:
    mode = {None: None, "none": "NONE", "required": "ANY"}[chat.tool_choice]
    return present(mode=mode, allowed_function_names=chat.forced_tool and [chat.forced_tool])


def _read_response(response: _Response, asked: int) -> ApiResponse:
    usage, candidates = response.usage_metadata, response.candidates
    if not candidates and response.prompt_feedback.get("blockReason"):
        candidates = [_Candidate(finish_reason="SAFETY")] * asked
    if not candidates:
        raise InvalidInputError("it has no candidates")
    return ApiResponse(
        [_completion(candidate, usage.thoughts_token_count > 0) for candidate in candidates],
        response.response_id,
        charged(usage.total_token_count, usage.cached_content_token_count),
        _positions(candidates[0]),
    )


def _completion(candidate: _Candidate, reasoned: bool) -> Completion:
    parts, reason = (candidate.content or _Content()).parts, candidate.finish_reason
    calls = [part.function_call for part in parts if part.function_call]
    return Completion(
        "".join(part.text for part in parts if not part.thought).strip(),
        tuple(ToolCall(call.name, call.args) for call in calls),
        tokens_of(_positions(candidate)),
        cut=reason == "MAX_TOKENS",
        reasoned=reasoned or any(part.thought for part in parts),
        filtered=reason in _FILTERS,
        broken=reason not in ("STOP", "MAX_TOKENS", *_FILTERS),
    )


def _positions(candidate: _Candidate) -> list[Position]:
    logprobs = candidate.logprobs_result or _Logprobs()
    rivals = {
        place: [Alternative(each.token, each.log_probability) for each in top.candidates]
        for place, top in enumerate(logprobs.top_candidates)
    }
    return [
        Position(chosen.token, chosen.log_probability, rivals.get(place))
        for place, chosen in enumerate(logprobs.chosen_candidates)
    ]
