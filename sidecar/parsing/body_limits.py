"""Bounds the memory that a body or a message can take, before it is parsed."""

import gzip
import io
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import cramjam
import lz4.frame
import pyzstd

from sidecar.domain.errors import InvalidInputError, TooLargeError

_CHUNK = 2**20
_XERIAL = b"\x82SNAPPY\x00"
# Each value in JSON follows a bracket or a comma. Each small field of protobuf has a control
# character for its tag or its length. Both hold for JSON within a string too.
_MARKS = bytes(range(32)) + b"[{,"
OPENERS: dict[str, Callable[[Any], Any]] = {
    "gzip": gzip.open,
    "lz4": lz4.frame.open,
    "zstd": pyzstd.open,
}
DAMAGE = (
    OSError,
    EOFError,
    RuntimeError,
    struct.error,
    zlib.error,
    pyzstd.ZstdError,
    cramjam.DecompressionError,
)


def too_large(what: str, limit: int) -> TooLargeError:
    return TooLargeError(f"{what} is larger than {limit} bytes ([ingest] max_body_bytes)")


def limit_values(data: bytes, limit: int, what: str) -> None:
    """Parsed, two bytes such as `[]` take thirty times the room, so size alone is no bound."""
    if len(data) > limit:
        count_values(data, limit, what)


def count_values(data: bytes, limit: int, what: str) -> int:
    """About how many values it holds. It stops with an error at the limit."""
    marks = 0
    for start in range(0, len(data), _CHUNK):
        chunk = data[start : start + _CHUNK]
        marks += len(chunk) - len(chunk.translate(None, _MARKS))
        if marks > limit:
            raise TooLargeError(f"{what} holds more than {limit} values ([ingest] max_body_values)")
    return marks


def inflate(data: bytes, codec: str, limit: int, what: str) -> Iterator[bytes]:
    """The plain bytes in pieces. `codec` is gzip, deflate, zstd, lz4 or snappy."""
    room = limit
    try:
        for piece in _pieces(data, codec, limit, what):
            room -= len(piece)
            if room < 0:
                raise too_large(f"{what}, once decompressed,", limit)
            yield piece
    except DAMAGE as error:
        raise InvalidInputError(f"{what} is not valid {codec}: {error}") from None


def _pieces(data: bytes, codec: str, limit: int, what: str) -> Iterator[bytes]:
    if codec == "snappy":
        return _snappy(data, limit, what)
    if codec == "deflate":
        return _deflate(data)
    return iter(partial(OPENERS[codec](io.BytesIO(data)).read, _CHUNK), b"")


def _deflate(data: bytes) -> Iterator[bytes]:
    """As HTTP means it: with zlib's header."""
    stream = zlib.decompressobj()
    while not stream.eof:
        piece = stream.decompress(data, _CHUNK)
        data = stream.unconsumed_tail
        if not (piece or stream.eof):
            raise EOFError("it ends too soon")
        yield piece
    if stream.unused_data:
        raise zlib.error("more bytes follow its end")


def _snappy(data: bytes, limit: int, what: str) -> Iterator[bytes]:
    for block in _xerial_blocks(data) if data.startswith(_XERIAL) else [data]:
        # A block says how long it will be, and that much is allocated at once.
        if cramjam.snappy.decompress_raw_len(block) > limit:
            raise too_large(f"{what}, once decompressed,", limit)
        yield bytes(cramjam.snappy.decompress_raw(block))


def _xerial_blocks(data: bytes) -> Iterator[bytes]:
    """The framing of Kafka's Java client: a header, then blocks that each follow their length."""
    position = 16
    while position < len(data):
        (size,) = struct.unpack_from(">I", data, position)
        yield data[position + 4 : position + 4 + size]
        position += 4 + size
