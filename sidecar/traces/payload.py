"""Reads one message: an OTLP export request, or records."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, groupby
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.arrival import Arrival
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.domain.parsed_span import ParsedSpan, TracedMessage
from sidecar.domain.record import PreparedRecord, Record
from sidecar.parsing.json_values import clean, load_json
from sidecar.traces.conventions import PREFIXES
from sidecar.traces.otlp import json, protobuf, splitting
from sidecar.traces.otlp.items import Event, Item, Log, RefusedItem, Span
from sidecar.traces.parts import EVALUATION_EVENT, evaluation_of, part_of_log, part_of_span
from sidecar.traces.records import checked_record

# A larger message is read and stored in slices of about this size, to bound what it takes parsed.
SLICE_BYTES = 2 * 2**20

_LONG_PROMPT = 6
_ITEM_BYTES = 400  # What a span or log record counts for, beside its attributes.
_JSON_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[\[{]|\xff\xfe|\xfe\xff")
# Readers check types as they go. This is the net under them: one span must not cost a batch.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


_Prompts = dict[str, tuple[TracedMessage, ...]]  # The last of each trace.


class Payload(Struct):
    parts: list[ParsedSpan] = []
    records: list[Record] = []
    prepared: list[PreparedRecord] = []  # In an import, these take the place of `records`.
    evaluations: list[Evaluation] = []
    scores: list[Evaluation] = []  # From a platform's rows. Only an import takes them, by name.
    rejected: list[str] = []  # One reason for each span, log record or record that was refused.
    sources: set[Arrival] = set()  # Who sent its spans, read or not.


def read_payload(
    data: bytes,
    signal: Literal["traces", "logs"] | None = None,
    encoding: Literal["protobuf", "json"] | None = None,
) -> Payload:
    """Read OTLP or records, told apart by content. `signal` only says what to try first."""
    decoded = _decode(data, signal, encoding)
    return read_items(decoded) if isinstance(decoded, Iterator) else read_document(decoded)


def read_slices(data: bytes, signal: Literal["traces", "logs"]) -> Iterator[Payload]:
    """`read_payload` for a message of any size. A trace's spans all lie in one slice."""
    if len(data) <= SLICE_BYTES:
        yield read_payload(data, signal)
        return
    if raw := splitting.raw_traces(data):
        for pieces in splitting.slices_of(raw, SLICE_BYTES):
            yield read_items(item for spans in pieces for item in _decode_piece(data, spans))
        return
    decoded = _decode(data, signal, None)
    if json.is_export(decoded):
        decoded = json.decode(decoded, PREFIXES, by_trace=True)
    if not isinstance(decoded, Iterator):
        yield read_document(decoded)
        return
    traces = groupby(decoded, _trace_of)
    for _, items in traces:
        yield read_items(_next_slice(items, traces))


def _decode(data: bytes, signal: str | None, encoding: str | None) -> Any:
    """The items of protobuf, or else the parsed JSON."""
    items = partial(protobuf.decode, data, PREFIXES, logs_first=signal == "logs")
    if encoding == "json":
        return load_json(data)
    if encoding == "protobuf" or not _JSON_START.match(data):
        return items()
    try:
        return load_json(data)
    except InvalidInputError as error:
        # Protobuf starts with a newline and a length, and that length may spell a bracket.
        try:
            return items()
        except InvalidInputError:
            raise error from None


def _decode_piece(data: bytes, spans: list[splitting.RawSpan]) -> Iterable[Item]:
    """Earlier slices may be stored by now, so a damaged piece costs only its own spans."""
    try:
        return protobuf.decode(splitting.export_of(data, spans), PREFIXES, logs_first=False)
    except InvalidInputError:
        return [RefusedItem("it is damaged, or lies near a span that is")] * len(spans)


def _trace_of(item: Item) -> str | None:
    if isinstance(item, RefusedItem | Arrival):
        return None
    return item.link.trace_id if isinstance(item, Span) else item.trace_id


def _next_slice(
    first: Iterator[Item], others: Iterator[tuple[object, Iterator[Item]]]
) -> Iterator[Item]:
    room = SLICE_BYTES
    for items in chain([first], (items for _, items in others)):
        for item in items:
            attributes = item.attributes.values() if isinstance(item, Span) else ()
            room -= _ITEM_BYTES + sum(len(each) for each in attributes if isinstance(each, str))
            yield item
        if room <= 0:
            return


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


def read_items(items: Iterable[Item]) -> Payload:
    payload = Payload()
    _add_items(payload, items)
    return payload


def _add_document(payload: Payload, document: Any) -> None:
    if json.is_export(document):
        _add_items(payload, json.decode(document, PREFIXES))
    elif isinstance(document, dict) and "resourceMetrics" in document:
        raise InvalidInputError("these are OTLP metrics: only traces and logs are read")
    else:
        payload.records.append(checked_record(clean(document)))


def _add_items(payload: Payload, items: Iterable[Item]) -> None:
    prompts: _Prompts = {}
    for item in items:
        if isinstance(item, ParsedSpan):
            payload.parts.append(item)
        elif isinstance(item, Arrival):
            payload.sources.add(item)
        elif isinstance(item, RefusedItem):
            payload.rejected.append(item.reason)
        else:
            try:
                if isinstance(item, Span):
                    _add_span(payload, item, prompts)
                else:
                    _add_log(payload, item)
            except InvalidInputError as error:
                payload.rejected.append(f"{_describe(item)}: {error}")
            except _MALFORMED as error:
                payload.rejected.append(f"{_describe(item)} is malformed: {error!r:.200}")


def _add_span(payload: Payload, span: Span, prompts: _Prompts) -> None:
    payload.parts.append(_sharing_history(part_of_span(span), prompts))
    for event in span.events:
        if event.name == EVALUATION_EVENT:
            _add_evaluation(payload, event, span.link.trace_id, span.link.id)


def _sharing_history(part: ParsedSpan, prompts: _Prompts) -> ParsedSpan:
    """Each call of a long run repeats the messages of the one before. One copy serves both."""
    facts = part.reading
    if not (facts and (call := facts.call) and len(call.messages) >= _LONG_PROMPT):
        return part
    last = prompts.get(part.trace_id, ())
    shared = [old if old == new else new for old, new in zip(last, call.messages, strict=False)]
    prompts[part.trace_id] = messages = (*shared, *call.messages[len(shared) :])
    return replace(part, reading=replace(facts, call=replace(call, messages=messages)))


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
