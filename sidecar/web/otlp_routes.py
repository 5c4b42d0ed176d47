"""OTLP/HTTP. Replies, errors included, are in the encoding of the request."""

from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from starlette.concurrency import run_in_threadpool

from sidecar.domain.errors import SidecarError
from sidecar.ingest.exports import accept_export
from sidecar.parsing.json_values import clean_text
from sidecar.web.common import ContextParameter, client_of, read_body, receive_body
from sidecar.web.errors import release, status_of, with_retry_advice
from sidecar.web.otlp_metrics import MetricsSenders
from sidecar.web.rights import needs

_PROTOBUF = "application/x-protobuf"
_JSON = "application/json"
_CONTENT = {"content": {_PROTOBUF: {}, _JSON: {"schema": {"type": "object"}}}}
_BODY = {
    "requestBody": _CONTENT,
    "responses": {"200": _CONTENT, "default": {"description": "A google.rpc.Status.", **_CONTENT}},
}

router = APIRouter(tags=["ingest"])


@router.post("/v1/traces", openapi_extra=_BODY)
# Where Langfuse's SDK sends its spans.
@router.post("/api/public/otel/v1/traces", include_in_schema=False)
@needs("ingest")
async def export_traces(request: Request, context: ContextParameter) -> Response:
    """Stores and scores an OTLP export of spans."""
    return await _export(
        request, receive_body, lambda body, _: accept_export(context, body, "traces")
    )


@router.post("/v1/logs", openapi_extra=_BODY)
@needs("ingest")
async def export_logs(request: Request, context: ContextParameter) -> Response:
    """Stores an OTLP export of log records, and joins them to their spans."""
    return await _export(
        request, receive_body, lambda body, _: accept_export(context, body, "logs")
    )


@router.post("/v1/metrics", openapi_extra=_BODY)
@needs("ingest")
async def export_metrics(request: Request, context: ContextParameter) -> Response:
    """Drops an OTLP export of metrics. Once a day, each sender is told so in `partial_success`."""
    senders: MetricsSenders = request.app.state.metrics_senders
    sender = client_of(request.scope)
    return await _export(request, read_body, partial(senders.reply, sender, now=context.clock()))


async def _export(
    request: Request,
    read: Callable[[Request], Awaitable[bytes]],
    take: Callable[[bytes, bool], Message],
) -> Response:
    """`take` gets the body, and whether it is said to be JSON."""
    as_json = "json" in request.headers.get("content-type", "").lower()
    try:
        return _reply(await run_in_threadpool(take, await read(request), as_json), as_json)
    except SidecarError as error:
        release(error)
        cause, status = str(error), status_of(error)
    except HTTPException as error:
        release(error)
        # Exporters try again after a 503, but not after a 408.
        cause, status = error.detail, 503 if error.status_code == 408 else error.status_code
    return with_retry_advice(_reply(Status(message=clean_text(cause)), as_json, status))


def _reply(message: Message, as_json: bool, status: int = 200) -> Response:
    if as_json:
        return Response(json_format.MessageToJson(message, indent=None), status, media_type=_JSON)
    return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
