"""OpenAI, Azure OpenAI and compatible servers, through the `openai` client."""

import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai
from msgspec.structs import replace

from sidecar.config.resample import ModelSettings
from sidecar.providers.server import openai_chat, openai_responses
from sidecar.providers.server.api import (
    ApiRequest,
    ApiResponse,
    Body,
    Send,
    StatusError,
    TransportError,
    tls_context,
)

_FIELDS = {
    # Going without these two is asking through Responses, and signing calls for Gemini.
    "chat_route": r"v1/responses|Responses API|chatCompletion operation does not work",
    "unsigned_calls": r"thought.?signature",
    "cached": r"prompt_cache_key",
    "n": r"(?<![\w\\'-])n(?![\w'-])|'n'|n_cmpl|completion choice|multiple (choices|candidates)",
    "seed": r"\bseed\b",
    "top_p": r"\btop_p\b",
    "top_logprobs": r"\btop_logprobs\b",
    "logprobs": r"\blogprobs\b|log probabilit",
    "max_tokens": r"\bmax_completion_tokens\b|(unsupported|unknown|unrecognized).*\bmax_tokens\b",
    "stop": r"\bstop\b",
    "strict": r"\bstrict\b|invalid schema for function",
    "temperature": r"\btemperature\b",
    "effort": r"reasoning.effort|does not support thinking",
}
_NOT_SENT = {
    "auto": (),
    "chat": ("chat_route",),
    "responses": ("chat_route", "unsigned_calls", "n", "seed", "max_tokens", "stop"),
}
_OPENAI = "https://api.openai.com/v1"
_ROUTE = re.compile(r"/(chat/completions|responses)/?$")
_AZURE_PATH = re.compile(r"(?P<root>.*?)(/openai(/deployments/(?P<deployment>[^/]+))?)?/?")


class OpenAiApi:
    default_temperature: float | None = None
    credentials = "`api_key_env`"

    def __init__(self, settings: ModelSettings, model: str, key: str | None) -> None:
        self.url = settings.base_url or _OPENAI
        self.most_choices = 1 if settings.api == "responses" else None
        unsent = set(_NOT_SENT[settings.api])
        # Other servers cache without being asked, and some refuse a field that they do not know.
        if settings.api != "responses" and not _is_openai(self.url):
            unsent.add("cached")
        self.fields: Mapping[str, str] = {n: p for n, p in _FIELDS.items() if n not in unsent}
        self._settings, self._model = settings, model
        # Given none, the client would send OPENAI_API_KEY to whatever server this is.
        self._key = key or "none"
        self._untrimmed: Body = {}

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        client, model = self._client()
        async with client:
            yield partial(self._send, client, model)

    def _client(self) -> tuple[openai.AsyncOpenAI, str]:
        """With the name that requests give: for Azure, that of the deployment."""
        url = urlsplit(self.url)
        base, query = url._replace(query="").geturl(), dict(parse_qsl(url.query))
        base = _ROUTE.sub("", base) if query else base  # As Azure's portal shows it.
        options: dict[str, Any] = {
            "api_key": self._key,
            "max_retries": 0,
            "timeout": None,
            "http_client": openai.DefaultAsyncHttpxClient(
                verify=tls_context(), follow_redirects=False
            ),
        }
        azure = _AZURE_PATH.fullmatch(base)
        if not (query and azure) or base.rstrip("/").endswith("/v1"):
            return openai.AsyncOpenAI(base_url=base, default_query=query, **options), self._model
        deployment = azure["deployment"] or self._model
        client = openai.AsyncAzureOpenAI(
            azure_endpoint=azure["root"],
            azure_deployment=azure["deployment"],
            api_version=query["api-version"],
            **options,
        )
        return client, deployment

    async def _send(
        self, client: openai.AsyncOpenAI, model: str, request: ApiRequest
    ) -> ApiResponse:
        given = self._settings.extra_body | {"model": model}
        if self._settings.api == "responses" or "chat_route" in request.without:
            data = await _post(client, "/responses", given | openai_responses.request_body(request))
            return openai_responses.read_response(data, request)
        untrimmed = self._untrimmed
        body = untrimmed | given | openai_chat.request_body(request)
        data = await _post(client, "/chat/completions", body)
        response, is_llama_cpp = openai_chat.read_response(data, request.chat)
        if is_llama_cpp and not untrimmed:
            # It drops unlikely tokens unless it is told not to.
            self._untrimmed = {"top_k": 0, "min_p": 0}
            return replace(response, redraw=request.temperature != 0)
        return response


def _is_openai(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return host.endswith((".openai.com", ".azure.com")) or "api-version=" in url


async def _post(client: openai.AsyncOpenAI, path: str, body: Body) -> bytes:
    try:
        return await client.post(path, body=body, cast_to=bytes)
    except openai.APIStatusError as error:
        raise StatusError(error.status_code, error.body, error.response.headers) from None
    except openai.APIConnectionError as error:
        raise TransportError(error.__cause__ or error) from None
