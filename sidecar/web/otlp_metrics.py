"""What to tell an app that sends its metrics here, as one endpoint for all signals makes it do.

A 404, or a warning in every reply, would fill the app's log. A bare 200 would say they were kept.
"""

import logging
import threading
from datetime import datetime, timedelta

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsPartialSuccess,
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)

from sidecar.domain.errors import InvalidInputError

log = logging.getLogger(__name__)

_NOT_KEPT = (
    "the sidecar keeps no metrics: set OTEL_EXPORTER_OTLP_METRICS_ENDPOINT to where they should "
    "go, or OTEL_METRICS_EXPORTER=none"
)
_REMIND_EVERY = timedelta(days=1)
_MOST_SENDERS = 10_000


class MetricsSenders:
    """Each is told once a day that its data points are rejected."""

    def __init__(self) -> None:
        self._told: set[str] = set()
        self._since: datetime | None = None
        self._lock = threading.Lock()

    def reply(
        self, sender: str, body: bytes, as_json: bool, now: datetime
    ) -> ExportMetricsServiceResponse:
        points = _data_points(body, as_json)
        if not points or not self._is_due(sender, now):
            return ExportMetricsServiceResponse()
        refusal = ExportMetricsPartialSuccess(rejected_data_points=points, error_message=_NOT_KEPT)
        return ExportMetricsServiceResponse(partial_success=refusal)

    def _is_due(self, sender: str, now: datetime) -> bool:
        with self._lock:
            if not self._since or now - self._since > _REMIND_EVERY:
                log.warning("an app at %s sends metrics, but %s", sender, _NOT_KEPT)
                self._told, self._since = set(), now
            is_new = sender not in self._told
            if len(self._told) < _MOST_SENDERS:
                self._told.add(sender)
            return is_new


def _data_points(body: bytes, as_json: bool) -> int:
    export = ExportMetricsServiceRequest()
    try:
        if as_json:
            json_format.Parse(body or b"{}", export, ignore_unknown_fields=True)
        else:
            export.ParseFromString(body)
    except (DecodeError, json_format.ParseError, UnicodeError):
        raise InvalidInputError(f"the body is not an export of metrics, and {_NOT_KEPT}") from None
    return sum(
        len(getattr(metric, kind).data_points)
        for resource in export.resource_metrics
        for scope in resource.scope_metrics
        for metric in scope.metrics
        if (kind := metric.WhichOneof("data"))
    )
