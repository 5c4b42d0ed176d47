"""Any OTLP/HTTP endpoint, which takes scores as `gen_ai.evaluation.result` log records."""

import logging
import re
import time
from collections.abc import Sequence
from contextlib import suppress

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
    ExportLogsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord

from sidecar.config.platforms import WriteBackSettings, headers_in
from sidecar.domain.errors import SettingsError
from sidecar.domain.ids import digest
from sidecar.domain.written_scores import ScoreTarget, WrittenScore, WrittenScores
from sidecar.platforms.client import PlatformClient
from sidecar.traces.parts import EVALUATION_EVENT

log = logging.getLogger(__name__)

_PATH = "/v1/logs"
_SERVICE = "llm-uncertainty-sidecar"
_ADVICE = {
    401: "check [write_back] otlp_headers",
    404: "check [write_back] otlp_url, and that the endpoint takes logs",
}


class OtlpEndpoint:
    name = "The OTLP endpoint"

    def __init__(self, settings: WriteBackSettings, timeout: float) -> None:
        if not settings.otlp_url:
            raise SettingsError("write-back to otlp needs [write_back] otlp_url")
        given = settings.otlp_headers.get_secret_value() if settings.otlp_headers else ""
        headers = headers_in(given) | {"Content-Type": "application/x-protobuf"}
        url = settings.otlp_url.removesuffix(_PATH)
        self._client = PlatformClient(self.name, url, headers, timeout, _ADVICE)

    def close(self) -> None:
        self._client.close()

    def can_attach(self, target: ScoreTarget) -> bool:
        return bool(_binary(target.trace_id, 16) or target.response_id)

    def write(self, batch: Sequence[WrittenScores]) -> list[WrittenScores]:
        """The protocol forbids sending again what a partial success rejects."""
        export = ExportLogsServiceRequest()
        resource = export.resource_logs.add()
        resource.resource.attributes.append(_attribute("service.name", _SERVICE))
        records = (_record(each, score) for each in batch for score in each.scores)
        resource.scope_logs.add(scope={"name": _SERVICE}).log_records.extend(records)
        reply = self._client.request("POST", _PATH, content=export.SerializeToString())
        with suppress(DecodeError):
            partial = ExportLogsServiceResponse.FromString(reply.content).partial_success
            if count := partial.rejected_log_records:
                log.error("the OTLP endpoint rejected %d scores; its log may say why", count)
        return []


def _record(written: WrittenScores, score: WrittenScore) -> LogRecord:
    target, now = written.target, time.time_ns()
    attributes = {
        "gen_ai.evaluation.name": score.name,
        "gen_ai.evaluation.score.value": score.value,
        "gen_ai.evaluation.score.label": score.label,
        "gen_ai.evaluation.explanation": score.explanation,
        "gen_ai.response.id": target.response_id,
        "log.record.uid": digest(written.answer_id, target, written.version, score),
        "sidecar.answer.id": written.answer_id,
        "sidecar.answer.url": written.url,
        "sidecar.scores.version": written.version,
    }
    trace_id = _binary(target.trace_id, 16)
    return LogRecord(
        event_name=EVALUATION_EVENT,
        time_unix_nano=now,
        observed_time_unix_nano=now,
        trace_id=trace_id,
        span_id=trace_id and _binary(target.span_id, 8),
        attributes=[_attribute(*pair) for pair in attributes.items() if pair[1] is not None],
    )


def _attribute(key: str, value: object) -> KeyValue:
    if isinstance(value, float):
        return KeyValue(key=key, value=AnyValue(double_value=value))
    if isinstance(value, int):
        return KeyValue(key=key, value=AnyValue(int_value=value))
    return KeyValue(key=key, value=AnyValue(string_value=str(value)))


def _binary(hex_id: str | None, size: int) -> bytes:
    """Empty for the ids of records and of Langfuse that are not OpenTelemetry's."""
    fits = hex_id and re.fullmatch(f"[0-9a-f]{{{2 * size}}}", hex_id)
    return bytes.fromhex(fits[0]) if fits else b""
