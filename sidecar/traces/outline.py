"""An outline lets an answer stand in for the spans that it was built from.

It is the span lines of their pack, which hold no text, and the place of each value in the turn.
"""

import threading
import zlib
from collections.abc import Iterator
from datetime import datetime

import msgspec
import zstandard
from msgspec import Struct

from sidecar.domain.chat import Message
from sidecar.domain.parsed_span import TracedMessage
from sidecar.domain.turn import Turn
from sidecar.traces.packing import SpanPack


class _OutlineHead(Struct, array_like=True):
    updated_at: datetime
    checksum: int  # Of the values, which privacy rules may later change in the turn.
    places: list[int]


class _Compression(threading.local):
    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1).compress


_encode = msgspec.json.Encoder().encode
_decode_head = msgspec.json.Decoder(_OutlineHead).decode
_compression = _Compression()


def outline_of(pack: SpanPack, turn: Turn, updated_at: datetime) -> bytes | None:
    """None if the spans hold text that the turn does not, such as a sub-agent's prompt."""
    missing = {line: number for number, line in enumerate(pack.values)}
    places = [0] * len(pack.values)
    for place, value in enumerate(_values_in(turn)):
        if not missing:
            break
        if value != () and (number := missing.pop(_encode(value), None)) is not None:
            places[number] = place
    if missing:
        return None
    head = _OutlineHead(updated_at, _checksum(pack.values), places)
    return _compression.compress(b"\n".join([_encode(head), *pack.spans]))


def pack_in(turn: Turn, since: datetime) -> tuple[SpanPack, datetime] | None:
    """The turn's spans, and when the last came. None if they are lost, or older than `since`."""
    if not turn.outline:
        return None
    first, *spans = zstandard.decompress(turn.outline).split(b"\n")
    head = _decode_head(first)
    if head.updated_at <= since:
        return None
    held = list(_values_in(turn))
    values = [_encode(held[place]) for place in head.places if place < len(held)]
    if _checksum(values) != head.checksum:
        return None
    return SpanPack(spans, values), head.updated_at


def _values_in(turn: Turn) -> Iterator[object]:
    """What spans may have held, in the form that they had it. The likeliest come first."""
    requests = list(filter(None, (turn.request, turn.partial_request, turn.call_request)))
    yield Message("assistant", turn.answer)
    for use in turn.tools:
        yield from (use.arguments, use.result)
    yield turn.tokens
    for request in requests:
        yield request.tools
        yield from request.messages
    yield from (turn.question, turn.answer, turn.call_tokens)
    for request in requests:
        yield from (request.stop, request.response_format)
        names = {call.id: call.name for said in request.messages for call in said.tool_calls}
        for said in request.messages:
            if key := said.tool_call_id:
                yield TracedMessage("tool", said.content, (), key, names.get(key), said.failed)
    for use in turn.tools:
        yield from (use.error, use.declared_probabilities)
    yield from (step.error for step in turn.steps if step.error)


def _checksum(values: list[bytes]) -> int:
    return zlib.crc32(b"\n".join(values))
