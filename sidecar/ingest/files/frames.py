"""Splits binary files into batches, so that only one is in memory at a time."""

import re
from collections.abc import Iterator
from typing import IO

from sidecar.domain.errors import InvalidInputError, TooLargeError

# An OTLP request is a run of field 1, one for each resource. Its tag is also a line feed.
_RESOURCE_TAG = b"\n"
_MAX_VARINT = 10
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x19]")


def is_protobuf(head: bytes) -> bool:
    """In UTF-16, a zero would follow the line feed."""
    return bool(re.match(rb"\n[^\x00]", head) and _CONTROL.search(head, 0, 256))


def is_framed(head: bytes) -> bool:
    """A length, whose first byte is lower than any of text, and then the start of a batch."""
    return bool(re.match(rb"(?s)[\x00-\x08]...[^\x00]", head))


def read_frames(source: IO[bytes], limit: int) -> Iterator[bytes]:
    """The Collector's file exporter puts a 4-byte big-endian length before each batch."""
    while prefix := source.read(4):
        if len(prefix) < 4:
            raise InvalidInputError("the file is cut short")
        yield _take(source, int.from_bytes(prefix, "big"), limit)


def read_resources(source: IO[bytes], limit: int) -> Iterator[bytes]:
    """Each resource of one or more joined requests, as a request of its own."""
    while tag := source.read(1):
        if tag != _RESOURCE_TAG:
            raise InvalidInputError("not OTLP protobuf from here on")
        varint = _take(source, 1, limit)
        while varint[-1] >= 0x80 and len(varint) < _MAX_VARINT:
            varint += _take(source, 1, limit)
        length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(varint))
        yield tag + varint + _take(source, length, limit)


def _take(source: IO[bytes], size: int, limit: int) -> bytes:
    if size > limit:
        raise TooLargeError(
            f"it claims {size} bytes, more than ingest.max_body_bytes ({limit}): is this OTLP?"
        )
    data = source.read(size)
    if len(data) < size:
        raise InvalidInputError(f"the file is cut short, {size - len(data)} bytes before its end")
    return data
