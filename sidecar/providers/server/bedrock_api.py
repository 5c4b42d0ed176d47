"""Amazon Bedrock's Converse API, through `boto3`."""

import asyncio
import json
import os
import re
import threading
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from typing import Any

import boto3
import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config
from botocore.parsers import ResponseParserError

from sidecar.config.resample import ModelSettings
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import InvalidInputError, SettingsError
from sidecar.parsing.json_values import clean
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
    schema_of,
)
from sidecar.providers.server.dialogue import dialogue_of
from sidecar.providers.server.failures import AccessError, RequestError

_REGION_IN_URL = re.compile(r"bedrock-runtime(?:-fips)?\.([a-z0-9-]+)\.")
_CUT = ("max_tokens", "model_context_window_exceeded")
_FILTERS = ("guardrail_intervened", "content_filtered")
_KNOWN_ENDS = ("end_turn", "stop_sequence", "tool_use", "refusal", *_CUT, *_FILTERS)
_CANNOT_FORBID = "the app forbade further tool calls, which Bedrock's Converse API cannot do"
# A session is not safe to share between threads, and a client is.
_opening = threading.Lock()


class BedrockApi:
    fields: Mapping[str, str] = {
        "cached": r"cachePoint|prompt caching",
        "result_status": r"toolResult\.status|status field",
        "top_p": r"\btop.?p\b",
        "stop": r"stop.?sequence",
        "strict": r"\bstrict\b",
        "temperature": r"\btemperature\b",
        "effort": r"\beffort\b|outputConfig field",
    }
    most_choices: int | None = 1
    default_temperature: float | None = None

    def __init__(self, settings: ModelSettings, model: str, key: str | None) -> None:
        self._region = _region(settings)
        self.url = settings.base_url or f"https://bedrock-runtime.{self._region}.amazonaws.com"
        self.credentials = "`api_key_env`" if key else "the AWS credentials"
        self._settings, self._model, self._key = settings, model, key

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send]:
        yield self._send

    async def _send(self, request: ApiRequest) -> ApiResponse:
        body = self._settings.extra_body | {"modelId": self._model} | _request_body(request)
        answer: Future[Body] = Future()

        def ask() -> None:
            if answer.set_running_or_notify_cancel():
                try:
                    answer.set_result(self._converse(body))
                except Exception as error:
                    answer.set_exception(error)

        # boto3 blocks and cannot be interrupted, so a pool's thread would hold up a shutdown.
        threading.Thread(target=ask, name="bedrock", daemon=True).start()
        return _read_response(await asyncio.wrap_future(answer))

    def _converse(self, body: Body) -> Body:
        try:
            with _opening:
                client = _client(self._settings, self._region, self._key)
            return dict(client.converse(**body))
        except exceptions.ClientError as error:
            about, said = error.response["ResponseMetadata"], error.response.get("Error", {})
            explained = {"message": said.get("Message"), "code": said.get("Code")}
            raise StatusError(about["HTTPStatusCode"], explained, about["HTTPHeaders"]) from None
        except exceptions.ReadTimeoutError:
            raise TimeoutError from None
        except (exceptions.ConnectionError, exceptions.HTTPClientError) as error:
            raise TransportError(error, isinstance(error, exceptions.HTTPClientError)) from None
        except exceptions.ParamValidationError:
            # Its text quotes the request.
            raise RequestError("boto3 finds the request malformed; check `extra_body`") from None
        # The last two come from its parser, for JSON of another shape and for what is not text.
        except (ResponseParserError, AttributeError, UnicodeDecodeError):
            raise InvalidInputError("boto3 cannot read it") from None
        except exceptions.CredentialRetrievalError as error:
            raise TransportError(error, sent=False) from None
        except exceptions.BotoCoreError as error:
            advice = "check the AWS credentials, or name a Bedrock key with `api_key_env`"
            raise AccessError(f"boto3 cannot call Bedrock ({error}); {advice}") from None


def _region(settings: ModelSettings) -> str:
    in_url = _REGION_IN_URL.search(settings.base_url or "")
    region = settings.region or (in_url and in_url[1]) or os.environ.get("AWS_REGION")
    try:
        region = region or botocore.session.get_session().get_config_variable("region")
    except exceptions.BotoCoreError as error:
        raise SettingsError(f"boto3 cannot read its configuration: {error}") from None
    if not (region or settings.base_url):
        raise SettingsError('kind = "bedrock" needs `region`, or AWS_REGION in the environment')
    # The client wants one even for a gateway.
    return region or "us-east-1"


@lru_cache(maxsize=16)
def _client(settings: ModelSettings, region: str, key: str | None) -> Any:
    session = botocore.session.get_session()
    session.set_config_variable("csm_enabled", False)  # Its monitoring, sent over UDP.
    seconds = settings.timeout.total_seconds()
    config = Config(
        retries={"total_max_attempts": 1, "mode": "standard"},
        connect_timeout=seconds,
        read_timeout=seconds,
        max_pool_connections=settings.concurrency,
        defaults_mode="standard",  # `auto` asks the instance's metadata service.
        ignore_configured_endpoint_urls=True,
        **present(signature_version=key and UNSIGNED),
    )
    client = boto3.Session(botocore_session=session).client(
        "bedrock-runtime", region, endpoint_url=settings.base_url, config=config
    )

    def authorize(request: Any, **_: Any) -> None:
        request.headers["Authorization"] = f"Bearer {key}"

    if key:  # boto3 itself reads a key from one fixed variable only.
        client.meta.events.register("before-send", authorize)
    return client


def _request_body(request: ApiRequest) -> Body:
    system, turns = dialogue_of(request.chat.messages, partial(_blocks, request))
    if turns and turns[0][0] != "user":  # It refuses a conversation that opens with a greeting.
        turns.insert(0, ("user", [{"text": "(start)"}]))
    schema = schema_of(request.chat)
    structure = {"jsonSchema": {"name": "reply", "schema": json.dumps(schema)}}
    return present(
        system=system,
        messages=[{"role": role, "content": blocks} for role, blocks in turns],
        toolConfig=_tool_config(request),
        inferenceConfig=present(
            maxTokens=request.max_tokens,
            temperature=request.temperature,
            topP=request.top_p,
            stopSequences=[stop for stop in request.stop if stop.strip()],
        ),
        outputConfig=present(
            effort=request.effort,
            textFormat=schema and {"type": "json_schema", "structure": structure},
        ),
    )


def _blocks(request: ApiRequest, place: int, message: Message) -> list[Body]:
    blocks: list[Body] = []
    if message.role == "tool":
        failed = message.failed and "result_status" not in request.without
        content = [{"text": message.content or "(empty)"}]
        result = present(toolUseId=message.tool_call_id, content=content, status=failed and "error")
        blocks.append({"toolResult": result})
    elif message.content:
        blocks.append({"text": message.content})
    for call in message.tool_calls:
        blocks.append(
            {"toolUse": {"toolUseId": call.id, "name": call.name, "input": call.arguments}}
        )
    if place + 1 == request.cached and blocks:
        blocks.append({"cachePoint": {"type": "default"}})
    return blocks


def _tool_config(request: ApiRequest) -> Body:
    """A conversation with calls is refused without one, even if no definitions were recorded."""
    chat = request.chat
    called = dict.fromkeys(call.name for said in chat.messages for call in said.tool_calls)
    if chat.tool_choice == "none":
        if called:
            raise RequestError(_CANNOT_FORBID)
        return {}
    specifications = [
        present(
            name=tool.name,
            description=tool.description,
            inputSchema={"json": parameters_of(tool)},
            strict=tool.strict and request.strict,
        )
        for tool in chat.tools or map(ToolDefinition, called)
    ]
    return present(tools=[{"toolSpec": each} for each in specifications], toolChoice=_choice(chat))


def _choice(chat: ChatRequest) -> Body | None:
    if chat.forced_tool:
        return {"tool": {"name": chat.forced_tool}}
    return {"any": {}} if chat.tool_choice == "required" else None


def _read_response(response: Body) -> ApiResponse:
    reason, usage = response.get("stopReason"), response.get("usage", {})
    if reason is None:
        raise InvalidInputError("it has no stop reason")
    blocks = response.get("output", {}).get("message", {}).get("content", [])
    calls = [block["toolUse"] for block in blocks if "toolUse" in block]
    completion = Completion(
        clean("".join(block.get("text", "") for block in blocks).strip()),
        tuple(ToolCall(clean(call.get("name", "")), clean(call.get("input"))) for call in calls),
        cut=reason in _CUT,
        reasoned=any("reasoningContent" in block for block in blocks),
        filtered=reason in _FILTERS,
        refused=reason == "refusal",
        broken=reason not in _KNOWN_ENDS,
    )
    counts = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
    tokens = charged(sum(usage.get(name, 0) for name in counts), usage.get("cacheReadInputTokens"))
    return ApiResponse([completion], response["ResponseMetadata"].get("RequestId", ""), tokens)
