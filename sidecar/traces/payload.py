"""Reads one message: an OTLP export request, or records."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from msgspec import Struct

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.domain.feedback import Evaluation
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.record import Record
from sidecar.parsing.json_values import clean, load_json
from sidecar.traces.conventions import PREFIXES
from sidecar.traces.otlp import json, protobuf
from sidecar.traces.otlp.items import Event, Item, Log, RefusedItem, Span
from sidecar.traces.parts import EVALUATION_EVENT, evaluation_of, part_of_log, part_of_span
from sidecar.traces.records import checked_record

_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]|\xff\xfe|\xfe\xff")
# Readers check types as they go. This is the net under them: one span must not cost a batch.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


class Payload(Struct):
    parts: list[ParsedSpan] = []
    records: list[Record] = []
    evaluations: list[Evaluation] = []
    rejected: list[str] = []  # One reason for each span, log record or record that was refused.


def read_payload(
    data: bytes,
    signal: Literal["traces", "logs"] | None = None,
    encoding: Literal["protobuf", "json"] | None = None,
) -> Payload:
    """Read OTLP or records, told apart by content. `signal` only says what to try first."""
    if encoding == "json":
        return read_document(load_json(data))
    if encoding == "protobuf" or not _JSON_START.match(data):
        return _read_protobuf(data, signal)
    try:
        document = load_json(data)
    except InvalidInputError as error:
        # Protobuf starts with a newline and a length, and that length may spell a bracket.
        try:
            return _read_protobuf(data, signal)
        except InvalidInputError:
            raise error from None
    return read_document(document)


def read_document(value: Any) -> Payload:
    """Read a parsed JSON value: an export request, a record, or an array of those."""
    payload = Payload()
    if not isinstance(value, list):
        if value != {}:  # An export request with nothing in it.
            _add_document(payload, value)
        return payload
    for position, item in enumerate(value, start=1):
        try:
            _add_document(payload, item)
        except InvalidInputError as error:
            payload.rejected.append(f"item {position}: {error}")
    return payload


def _read_protobuf(data: bytes, signal: str | None) -> Payload:
    payload = Payload()
    _add_items(payload, protobuf.decode(data, PREFIXES, logs_first=signal == "logs"))
    return payload


def _add_document(payload: Payload, document: Any) -> None:
    if json.is_export(document):
        try:
            _add_items(payload, json.decode(document, PREFIXES))
        except RecursionError:
            raise TooLargeError("the JSON is nested too deeply") from None
    elif isinstance(document, dict) and "resourceMetrics" in document:
        raise InvalidInputError("these are OTLP metrics: only traces and logs are read")
    else:
        payload.records.append(checked_record(clean(document)))


def _add_items(payload: Payload, items: Iterable[Item]) -> None:
    for item in items:
        if isinstance(item, ParsedSpan):
            payload.parts.append(item)
        elif isinstance(item, RefusedItem):
            payload.rejected.append(item.reason)
        else:
            try:
                _add_span(payload, item) if isinstance(item, Span) else _add_log(payload, item)
            except InvalidInputError as error:
                payload.rejected.append(f"{_describe(item)}: {error}")
            except _MALFORMED as error:
                payload.rejected.append(f"{_describe(item)} is malformed: {error!r:.200}")


def _add_span(payload: Payload, span: Span) -> None:
    payload.parts.append(part_of_span(span))
    for event in span.events:
        if event.name == EVALUATION_EVENT:
            _add_evaluation(payload, event, span.link.trace_id, span.link.id)


def _add_log(payload: Payload, log: Log) -> None:
    if log.event.name == EVALUATION_EVENT:
        _add_evaluation(payload, log.event, log.trace_id, log.span_id)
    if part := part_of_log(log):
        payload.parts.append(part)


def _add_evaluation(
    payload: Payload, event: Event, trace_id: str | None, span_id: str | None
) -> None:
    try:
        if evaluation := evaluation_of(event, trace_id, span_id):
            payload.evaluations.append(evaluation)
    except InvalidInputError as error:
        payload.rejected.append(f"{EVALUATION_EVENT}: {error}")


def _describe(item: Span | Log) -> str:
    if isinstance(item, Span):
        return f"span {item.link.id} of trace {item.link.trace_id}"
    return f"log record {item.event.name[:80]!r}"
