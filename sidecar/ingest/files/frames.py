"""Splits binary files into batches, so that only one is in memory at a time."""

import re
from collections.abc import Iterator

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.ingest.files.source import ByteStream
from sidecar.parsing.encodings import wide_encoding

# An OTLP request is a run of field 1, one for each resource. Its tag is also a line feed.
_RESOURCE_TAG = b"\n"
_MAX_VARINT = 10
_CONTROL = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x19]")


def is_protobuf(head: bytes) -> bool:
    return (
        head.startswith(_RESOURCE_TAG)
        and not wide_encoding(head)
        and bool(_CONTROL.search(head, 0, 256))
    )


def is_framed(head: bytes) -> bool:
    """No text starts with so low a byte, and no batch is so long that its length does not."""
    return len(head) >= 4 and head[0] < ord("\t") and not wide_encoding(head)


def read_frames(source: ByteStream, limit: int) -> Iterator[bytes]:
    """The Collector's file exporter puts a 4-byte big-endian length before each batch."""
    while prefix := source.read(4):
        if len(prefix) < 4:
            raise InvalidInputError("the file is cut short")
        yield _take(source, int.from_bytes(prefix, "big"), limit)


def read_resources(source: ByteStream, limit: int) -> Iterator[bytes]:
    """Each resource of one or more joined requests, as a request of its own."""
    while head := source.peek(1 + _MAX_VARINT):
        if not head.startswith(_RESOURCE_TAG):
            raise InvalidInputError("not OTLP protobuf from here on")
        length = 0
        for count, byte in enumerate(head[1:]):
            length |= (byte & 0x7F) << (7 * count)
            if byte < 0x80:
                break
        else:
            raise InvalidInputError("the file is cut short")
        yield _take(source, 2 + count + length, limit)


def _take(source: ByteStream, size: int, limit: int) -> bytes:
    if size > limit:
        raise TooLargeError(
            f"it claims {size} bytes, more than ingest.max_body_bytes ({limit}): is this OTLP?"
        )
    data = source.read(size)
    if len(data) < size:
        raise InvalidInputError(f"the file is cut short, {size - len(data)} bytes before its end")
    return data
