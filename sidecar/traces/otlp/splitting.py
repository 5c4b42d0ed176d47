"""Cuts a large protobuf export of spans into small ones, without parsing its spans.

The protobuf library can only parse a message whole, which takes up to three times its size again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

T = TypeVar("T")

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
# The tags of an export's resources, of the next level in a resource or a scope, and of a trace id.
_RESOURCES, _INNER, _TRACE_ID = 0x0A, 0x12, 0x0A


class _Field(NamedTuple):
    tag: int
    start: int
    value_start: int
    end: int


class _Heads(NamedTuple):
    """The fields of a resource and of a scope, but for the scopes and the spans in them."""

    resource: bytes
    scope: bytes


class RawSpan(NamedTuple):
    heads: _Heads
    start: int
    end: int


def raw_traces(data: bytes) -> list[list[RawSpan]]:
    """The spans of each trace. Empty if this is no well-formed export of spans."""
    traces: dict[bytes, list[RawSpan]] = defaultdict(list)
    try:
        for resource in _inside(data, _Field(0, 0, 0, len(data)), _RESOURCES)[1]:
            resource_head, scopes = _inside(data, resource, _INNER)
            for scope in scopes:
                scope_head, spans = _inside(data, scope, _INNER)
                heads = _Heads(resource_head, scope_head)
                for span in spans:
                    traces[_trace_id(data, span)].append(RawSpan(heads, span.start, span.end))
    except (LookupError, ValueError):
        return []
    return list(traces.values()) if any(traces) else []  # A log record has no such field.


def slices_of(traces: list[list[RawSpan]], size: int) -> Iterator[Iterator[list[RawSpan]]]:
    """Each slice has whole traces of about so many bytes. It comes in pieces if they have more."""
    for chosen in _batches(((each, sum(s.end - s.start for s in each)) for each in traces), size):
        yield _batches(((span, span.end - span.start) for each in chosen for span in each), size)


def export_of(data: bytes, spans: Iterable[RawSpan]) -> bytes:
    by_scope: dict[_Heads, list[bytes]] = defaultdict(list)
    for span in spans:
        by_scope[span.heads].append(data[span.start : span.end])
    return b"".join(
        _delimited(_RESOURCES, heads.resource + _delimited(_INNER, heads.scope + b"".join(fields)))
        for heads, fields in by_scope.items()
    )


def _batches(sized: Iterable[tuple[T, int]], size: int) -> Iterator[list[T]]:
    batch, room = [], size
    for item, cost in sized:
        batch.append(item)
        if (room := room - cost) <= 0:
            yield batch
            batch, room = [], size
    if batch:
        yield batch


def _inside(data: bytes, message: _Field, tag: int) -> tuple[bytes, Iterator[_Field]]:
    """The bytes of a message's other fields, and the fields with this tag."""
    others = b"".join(data[f.start : f.end] for f in _fields(data, message) if f.tag != tag)
    return others, (each for each in _fields(data, message) if each.tag == tag)


def _trace_id(data: bytes, span: _Field) -> bytes:
    ids = (data[f.value_start : f.end] for f in _fields(data, span) if f.tag == _TRACE_ID)
    return next(ids, b"")


def _fields(data: bytes, message: _Field) -> Iterator[_Field]:
    end = message.value_start
    while (start := end) < message.end:
        tag, value_start = _varint(data, start)
        if tag & 7 == _DELIMITED:
            length, value_start = _varint(data, value_start)
            end = value_start + length
        elif tag & 7 == _VARINT:
            _, end = _varint(data, value_start)
        else:
            end = value_start + _FIXED_SIZES[tag & 7]
        if end > message.end or tag < 8:
            raise ValueError("not a field of this message")
        yield _Field(tag, start, value_start, end)


def _varint(data: bytes, start: int) -> tuple[int, int]:
    number = 0
    for place in range(10):
        number |= (data[start + place] & 0x7F) << 7 * place
        if data[start + place] < 0x80:
            return number, start + place + 1
    raise ValueError("a number is too long")


def _delimited(tag: int, value: bytes) -> bytes:
    head, length = bytearray([tag]), len(value)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + value
