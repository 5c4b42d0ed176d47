"""Takes in one OTLP export, whatever transport brought it."""

from typing import Literal

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsPartialSuccess,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import summarise
from sidecar.in_flight import BYTES_PER_VALUE, SMALL_SHARE
from sidecar.ingest.isolating import accept_slices
from sidecar.parsing.body_limits import count_values, too_large
from sidecar.parsing.json_values import clean_text
from sidecar.traces import read_slices

OtlpSignal = Literal["traces", "logs"]
Acknowledgement = ExportTraceServiceResponse | ExportLogsServiceResponse


def accept_export(context: Context, body: bytes, signal: OtlpSignal) -> Acknowledgement:
    """Stores an uncompressed export, in protobuf or JSON. It blocks, and returns after the commit.

    `UnavailableError` means that the same export may be sent again: the database is down, or no
    room came free in time. `InvalidInputError`, and `TooLargeError` under it, mean that it may not.
    """
    limits = context.settings.ingest
    if len(body) > limits.max_body_bytes:
        raise too_large("the body", limits.max_body_bytes)
    values = count_values(body, limits.max_body_values, "the body")
    cost = len(body) + values * BYTES_PER_VALUE if len(body) > SMALL_SHARE else 0
    with context.in_flight.parsing.share(cost):
        refusals = accept_slices(context, read_slices(body, signal), keep_failed=True)
    return _acknowledgement(signal, refusals)


def _acknowledgement(signal: OtlpSignal, refusals: list[str]) -> Acknowledgement:
    count, reason = len(refusals), clean_text(summarise(refusals))
    if signal == "logs":
        logs = ExportLogsPartialSuccess(rejected_log_records=count, error_message=reason)
        return ExportLogsServiceResponse(partial_success=logs if count else None)
    spans = ExportTracePartialSuccess(rejected_spans=count, error_message=reason)
    return ExportTraceServiceResponse(partial_success=spans if count else None)
