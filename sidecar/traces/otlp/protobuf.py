"""OTLP export requests in protobuf.

Short repeated fields are sliced into lists: protobuf ends a loop over one with a costly exception.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord
from opentelemetry.proto.trace.v1 import trace_pb2

from sidecar.domain.errors import InvalidInputError
from sidecar.traces.identifiers import KEYS
from sidecar.traces.otlp import items
from sidecar.traces.otlp.items import Event, Item, Log, RefusedItem, Resource, Span
from sidecar.traces.otlp.utf8 import mend_text


def decode(data: bytes, prefixes: tuple[str, ...], *, logs_first: bool) -> Iterator[Item]:
    """Read traces or logs. Only what has a key or an event name in `prefixes` is read in full."""
    readers = (_as_logs, _as_traces) if logs_first else (_as_traces, _as_logs)
    for mend in (False, True):
        for reader in readers:
            try:
                found = reader(data, prefixes, mend)
            except DecodeError:
                continue
            if found is not None:
                return found
    raise InvalidInputError("neither JSON nor an OTLP protobuf export of traces or logs")


def _as_traces(data: bytes, prefixes: tuple[str, ...], mend: bool) -> Iterator[Item] | None:
    kind = ExportTraceServiceRequest
    resources = kind.FromString(mend_text(data, kind) if mend else data).resource_spans
    scopes = [scope for resource in resources for scope in resource.scope_spans if scope.spans]
    # The two signals share their outer fields, and either may parse as the other.
    fits = any(
        span.trace_id or span.span_id or span.end_time_unix_nano
        for scope in scopes
        for span in scope.spans
    )
    if data and not (fits or (resources and not scopes)):
        return None
    return chain(_sources(resources), _spans(resources, prefixes))


def _sources(resources: Iterable[trace_pb2.ResourceSpans]) -> Iterator[Item]:
    for resource in resources:
        service = _text(resource.resource.attributes, "service.name")
        for scope in resource.scope_spans[:]:
            for span in scope.spans[:1]:
                keys = [pair.key for pair in span.attributes[: items.KEYS_LOOKED_AT]]
                yield items.source_of(service, scope.scope.name, keys)


def _as_logs(data: bytes, prefixes: tuple[str, ...], mend: bool) -> Iterator[Item] | None:
    kind = ExportLogsServiceRequest
    resources = kind.FromString(mend_text(data, kind) if mend else data).resource_logs
    records = (log for each in resources for scope in each.scope_logs for log in scope.log_records)
    if not any(map(_is_log, records)):
        return None
    return _logs(resources, prefixes)


def _is_log(log: LogRecord) -> bool:
    return bool(
        log.time_unix_nano
        or log.observed_time_unix_nano
        or log.event_name
        or log.attributes
        or log.severity_number
        or log.body.string_value
    )


def _spans(
    resources: Iterable[trace_pb2.ResourceSpans], prefixes: tuple[str, ...]
) -> Iterator[Item]:
    for resource in resources:
        source = items.resource_of(_attributes(resource.resource.attributes[:]))
        for scope in resource.scope_spans:
            library = scope.scope.name
            for span in scope.spans:
                try:
                    yield _span(span, source, library, prefixes)
                except InvalidInputError as error:
                    yield RefusedItem(f"span {span.name[:80]!r}: {error}")


def _span(
    span: trace_pb2.Span, resource: Resource, library: str, prefixes: tuple[str, ...]
) -> Item:
    link = items.link(
        span.trace_id,
        span.span_id,
        span.parent_span_id,
        span.flags,
        span.start_time_unix_nano,
        span.end_time_unix_nano,
    )
    pairs, raw_events = span.attributes[:], span.events[:]
    ids = _ids_of_plain(pairs, prefixes)
    if ids is not None and not (
        raw_events and any(event.name.startswith(prefixes) for event in raw_events)
    ):
        return items.bare(link, ids, resource)
    events = list(map(_event, raw_events))
    status = span.status
    error = status.message if status.code == items.STATUS_ERROR else None
    dropped = span.dropped_attributes_count
    return Span(link, resource, library, span.name, _attributes(pairs), events, error, dropped)


def _event(event: trace_pb2.Span.Event) -> Event:
    return Event(
        event.name, items.usable_time(event.time_unix_nano), _attributes(event.attributes[:])
    )


def _logs(resources: Iterable[Any], prefixes: tuple[str, ...]) -> Iterator[Item]:
    for resource in resources:
        source = items.resource_of(_attributes(resource.resource.attributes[:]))
        for scope in resource.scope_logs:
            for index, log in enumerate(scope.log_records):
                name = log.event_name or _text(log.attributes, "event.name")
                is_read = name.startswith(prefixes)
                ids = {} if is_read or not log.trace_id else _ids_of_plain(log.attributes[:], ())
                if not is_read and not (log.trace_id and (ids or source.identifies)):
                    continue
                time = items.usable_time(log.time_unix_nano or log.observed_time_unix_nano)
                yield Log(
                    items.hex_id(log.trace_id, items.TRACE_ID_BYTES),
                    items.hex_id(log.span_id, items.SPAN_ID_BYTES),
                    source,
                    scope.scope.name,
                    Event(name, time, _attributes(log.attributes) if is_read else ids or {}),
                    _value(log.body) if is_read else None,
                    index,
                )


def _ids_of_plain(pairs: Iterable[KeyValue], prefixes: tuple[str, ...]) -> dict[str, Any] | None:
    """The attributes that hold ids and tags; None if any key has one of the prefixes.

    Most spans of a busy topic cost only this.
    """
    ids = {}
    for pair in pairs:
        if (key := pair.key).startswith(prefixes):
            return None
        if key in KEYS:
            ids[key] = _value(pair.value)
    return ids


def _text(pairs: Iterable[KeyValue], key: str) -> str:
    return next((pair.value.string_value for pair in pairs if pair.key == key), "")


def _attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _value(value) for pair in pairs}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return _array(value.array_value.values[:])
    if kind == "kvlist_value":
        return _attributes(value.kvlist_value.values[:])
    if kind == "double_value":
        return value.double_value if math.isfinite(value.double_value) else None
    if kind is None or kind == "bytes_value":
        return None
    return getattr(value, kind)


def _array(values: Iterable[AnyValue]) -> list[Any]:
    """The long ones hold logprobs."""
    return [
        number if (number := value.double_value) and math.isfinite(number) else _value(value)
        for value in values
    ]
