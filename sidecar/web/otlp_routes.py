"""OTLP/HTTP. Replies, errors included, are in the encoding of the request."""

from typing import Literal

from fastapi import APIRouter, Request, Response
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)
from starlette.concurrency import run_in_threadpool

from sidecar.domain.errors import SidecarError
from sidecar.domain.values import clean_text
from sidecar.pipeline.context import Context
from sidecar.pipeline.dead_letters import summarise
from sidecar.pipeline.intake import accept_payloads
from sidecar.traces import read_payload
from sidecar.web.common import ContextParameter, read_body
from sidecar.web.errors import release, status_of, with_retry_advice
from sidecar.web.rights import needs

Signal = Literal["traces", "logs"]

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
    return await _export(request, context, "traces")


@router.post("/v1/logs", openapi_extra=_BODY)
@needs("ingest")
async def export_logs(request: Request, context: ContextParameter) -> Response:
    """Stores an OTLP export of log records, and joins them to their spans."""
    return await _export(request, context, "logs")


async def _export(request: Request, context: Context, signal: Signal) -> Response:
    as_json = "json" in request.headers.get("content-type", "").lower()
    try:
        body = await read_body(request)
        refusals = await run_in_threadpool(_accept, context, body, signal)
    except SidecarError as error:
        release(error)
        status = Status(message=clean_text(str(error)))
        return with_retry_advice(_reply(status, as_json, status_of(error)))
    return _reply(_acknowledgement(signal, refusals), as_json)


def _accept(context: Context, body: bytes, signal: Signal) -> list[str]:
    [refusals] = accept_payloads(context, [read_payload(body, signal)])
    return refusals


def _acknowledgement(signal: Signal, refusals: list[str]) -> Message:
    count, reason = len(refusals), clean_text(summarise(refusals))
    if signal == "logs":
        logs = ExportLogsPartialSuccess(rejected_log_records=count, error_message=reason)
        return ExportLogsServiceResponse(partial_success=logs if count else None)
    spans = ExportTracePartialSuccess(rejected_spans=count, error_message=reason)
    return ExportTraceServiceResponse(partial_success=spans if count else None)


def _reply(message: Message, as_json: bool, status: int = 200) -> Response:
    if as_json:
        return Response(json_format.MessageToJson(message, indent=None), status, media_type=_JSON)
    return Response(message.SerializeToString(), status, media_type=_PROTOBUF)
