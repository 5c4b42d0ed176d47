"""OTLP export requests in JSON.

Protobuf's own JSON parser takes hex ids for base64, is slow, and fails a batch as a whole.
"""

import base64
import math
from collections.abc import Iterator
from typing import Any

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.traces.identifiers import KEYS
from sidecar.traces.otlp import items
from sidecar.traces.otlp.items import Event, Item, Log, RefusedItem, Resource, Span
from sidecar.traces.shapes.values import mapping, sequence

_SIGNALS = ("resourceSpans", "resourceLogs", "resource_spans", "resource_logs")
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)


def is_export(document: Any) -> bool:
    return isinstance(document, dict) and any(key in document for key in _SIGNALS)


def decode(
    document: dict[str, Any], prefixes: tuple[str, ...], by_trace: bool = False
) -> Iterator[Item]:
    """Read traces and logs. Only what has a key or an event name in `prefixes` is read in full."""
    if "resource_spans" in document or "resource_logs" in document:
        try:
            document = _camel_case(document)
        except RecursionError:
            raise TooLargeError("the JSON is nested too deeply") from None
    spans = _entries(document, "Spans", "spans")
    for resource, library, _, span in sorted(spans, key=_trace_of) if by_trace else spans:
        try:
            yield _span(span, resource, library, prefixes)
        except InvalidInputError as error:
            yield RefusedItem(f"span {str(span.get('name'))[:80]!r}: {error}")
        except _MALFORMED as error:
            yield RefusedItem(f"a span is not valid OTLP JSON: {error!r:.200}")
    yield from _sources(document)
    for resource, library, index, log in _entries(document, "Logs", "logRecords"):
        try:
            if found := _log(log, resource, library, index, prefixes):
                yield found
        except _MALFORMED as error:
            yield RefusedItem(f"a log record is not valid OTLP JSON: {error!r:.200}")


def _sources(document: dict[str, Any]) -> Iterator[Item]:
    for resource, library, index, span in _entries(document, "Spans", "spans"):
        if index == 0:
            pairs = sequence(mapping(span).get("attributes"))[: items.KEYS_LOOKED_AT]
            keys = [str(mapping(pair).get("key")) for pair in pairs]
            yield items.source_of(resource.service, library, keys)


def _entries(document: Any, signal: str, key: str) -> Iterator[tuple[Resource, str, int, Any]]:
    try:
        for resource in _list(document, f"resource{signal}"):
            source = items.resource_of(_attributes(resource.get("resource") or {}))
            for scope in _list(resource, f"scope{signal}"):
                library = str((scope.get("scope") or {}).get("name") or "")
                for index, entry in enumerate(_list(scope, key)):
                    yield source, library, index, entry
    except _MALFORMED as error:
        raise InvalidInputError(f"not valid OTLP JSON: {error!r:.200}") from None


def _trace_of(entry: tuple[Resource, str, int, Any]) -> str:
    return str(entry[-1].get("traceId")) if isinstance(entry[-1], dict) else ""


def _span(span: Any, resource: Resource, library: str, prefixes: tuple[str, ...]) -> Item:
    link = items.link(
        _id(span.get("traceId")),
        _id(span.get("spanId")),
        _id(span.get("parentSpanId")),
        int(span.get("flags") or 0),
        _time(span.get("startTimeUnixNano")),
        _time(span.get("endTimeUnixNano")),
    )
    raw_events = _list(span, "events")
    pairs = _list(span, "attributes")
    if not any(pair["key"].startswith(prefixes) for pair in pairs) and not any(
        event.get("name", "").startswith(prefixes) for event in raw_events
    ):
        ids = {pair["key"]: _value(pair.get("value")) for pair in pairs if pair["key"] in KEYS}
        return items.bare(link, ids, resource)
    events = [
        Event(str(event.get("name")), _time(event.get("timeUnixNano")), _attributes(event))
        for event in raw_events
    ]
    status = span.get("status") or {}
    failed = status.get("code") in (items.STATUS_ERROR, "STATUS_CODE_ERROR")
    return Span(
        link,
        resource,
        library,
        str(span.get("name") or ""),
        _attributes(span),
        events,
        str(status.get("message") or "") if failed else None,
        int(span.get("droppedAttributesCount") or 0),
    )


def _log(
    log: Any, resource: Resource, library: str, index: int, prefixes: tuple[str, ...]
) -> Log | None:
    attributes = _attributes(log)
    name = log.get("eventName") or attributes.get("event.name")
    name = name if isinstance(name, str) else ""
    is_read = name.startswith(prefixes)
    has_ids = resource.identifies or not KEYS.isdisjoint(attributes)
    if not is_read and not (log.get("traceId") and has_ids):
        return None
    time = _time(log.get("timeUnixNano")) or _time(log.get("observedTimeUnixNano"))
    return Log(
        items.hex_id(_id(log.get("traceId")), items.TRACE_ID_BYTES),
        items.hex_id(_id(log.get("spanId")), items.SPAN_ID_BYTES),
        resource,
        library,
        Event(name, time, attributes),
        _value(log.get("body")) if is_read else None,
        index,
    )


def _list(holder: Any, key: str) -> list[Any]:
    value = holder.get(key) or []
    if not isinstance(value, list):
        raise TypeError(f"{key} must be an array")
    return value


def _id(text: Any) -> bytes:
    """Hex as the specification says, or base64 as protobuf's own JSON printer writes."""
    if not text:
        return b""
    if len(text) in (2 * items.TRACE_ID_BYTES, 2 * items.SPAN_ID_BYTES):
        return bytes.fromhex(text)
    return base64.urlsafe_b64decode(text + "==")


def _time(value: Any) -> int:
    try:
        return items.usable_time(int(value))
    except _MALFORMED:
        return 0


def _attributes(holder: Any, key: str = "attributes") -> dict[str, Any]:
    return {str(pair["key"]): _value(pair.get("value")) for pair in _list(holder, key)}


def _value(value: Any) -> Any:
    if not value:
        return None
    if "stringValue" in value:
        return value["stringValue"]
    if "intValue" in value:
        return int(value["intValue"])
    if "doubleValue" in value:
        # JavaScript writes NaN and infinities as null.
        number = math.nan if value["doubleValue"] is None else float(value["doubleValue"])
        return number if math.isfinite(number) else None
    if "arrayValue" in value:
        return [_value(item) for item in _list(value["arrayValue"], "values")]
    if "kvlistValue" in value:
        return _attributes(value["kvlistValue"], "values")
    return value.get("boolValue")


def _camel_case(value: Any) -> Any:
    """Field names as in the .proto files, which protobuf's JSON mapping also allows."""
    if isinstance(value, list):
        return [_camel_case(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key[:1] + key.title().replace("_", "")[1:] if "_" in key else key: _camel_case(item)
        for key, item in value.items()
    }
