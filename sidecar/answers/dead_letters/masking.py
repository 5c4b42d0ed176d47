"""Hides the credentials in a message as it came, so that what is left can still be replayed."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.parsing.body_limits import inflate
from sidecar.parsing.json_values import parse_json
from sidecar.redaction.credentials import credentials_in
from sidecar.redaction.credentials.names import Naming, is_credential, naming_of
from sidecar.redaction.patterns import BUILT_IN, SECRET
from sidecar.redaction.redactor import Redactor

Span = tuple[int, int]

COMPRESSED = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x82SNAPPY": "snappy",
    b"\x78\x9c": "gzip",
}
# A Kafka record batch has its codec in these bits of its header, and its records after that.
_CODEC_BYTE, _CODEC_BITS, _HEADER = 22, 7, 61
_BATCH_CODECS = {1: "gzip", 2: "snappy", 3: "lz4", 4: "zstd"}
_MOST_SEARCHED = 256 * 2**20
_MOST_PARSED = 2**20
_MOST_FIELDS = 300_000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_OVERLAP = 8192
_NOT_TEXT = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_STRING_START = re.compile(rb"(?<=[\x12\x0a].)\n[\x20-\x7f]", re.DOTALL)
_FIXED_SIZES = {1: 8, 5: 4}


def masked(payload: bytes, is_batch: bool) -> bytes | None:
    """None when it may hold a credential that cannot be hidden in place."""
    codec = next((name for magic, name in COMPRESSED.items() if payload.startswith(magic)), None)
    try:
        if is_batch or codec:
            pieces = _pieces(payload, codec) if codec else batch_pieces(payload)
            return None if any(map(_has_credential, _or_rest(pieces, payload))) else payload
        if text := wide_text(payload):
            return None if any(credentials_in(text)) or _has_credential(payload) else payload
        return _as_json(payload) or _overwritten(payload)
    except TooLargeError:
        return None


def wide_text(payload: bytes) -> str:
    """What it says in UTF-16 or UTF-32, if it starts as JSON in those does."""
    encoding = json.detect_encoding(payload)
    return "" if encoding.startswith("utf-8") else payload.decode(encoding, "replace")


def batch_pieces(batch: bytes) -> Iterator[bytes]:
    """The plain bytes of a Kafka record batch, in pieces that overlap."""
    codec = len(batch) > _HEADER and _BATCH_CODECS.get(batch[_CODEC_BYTE] & _CODEC_BITS)
    return _pieces(batch[_HEADER:], codec) if codec else iter([batch])


def _pieces(data: bytes, codec: str) -> Iterator[bytes]:
    tail = b""
    for piece in inflate(data, codec, _MOST_SEARCHED, "it"):
        yield tail + piece
        tail = piece[-_OVERLAP:]


def _or_rest(pieces: Iterator[bytes], payload: bytes) -> Iterator[bytes]:
    """Of a damaged stream, as much as can still be read."""
    try:
        yield from pieces
    except TooLargeError:
        raise
    except InvalidInputError:
        yield payload
        with suppress(zlib.error):
            yield zlib.decompressobj(_GZIP_OR_ZLIB).decompress(payload, 16 * _MOST_PARSED)


def _has_credential(piece: bytes) -> bool:
    """Protobuf puts a string's length before it, which may read as a letter."""
    return any(credentials_in(_STRING_START.sub(b"  ", piece).decode("latin-1")))


def _as_json(payload: bytes) -> bytes | None:
    with suppress(InvalidInputError):
        if len(payload) <= _MOST_PARSED:
            redactor = Redactor([BUILT_IN[SECRET]])
            value = redactor.whole(parse_json(payload))
            return json.dumps(value, ensure_ascii=False).encode() if redactor.count else payload
    return None


def _overwritten(payload: bytes) -> bytes:
    """Protobuf states the length of each string, so the length stays."""
    result, redactor = bytearray(payload), Redactor([BUILT_IN[SECRET]])
    for start, end, naming in _strings(payload):
        text = payload[start:end].decode("latin-1")
        whole = naming and is_credential(naming, text)
        for first, last in [(0, len(text))] if whole else credentials_in(text):
            result[start + first : start + last] = b"*" * (last - first)
        if len(text) <= _MOST_PARSED:
            redactor.text(text)
    for known in sorted(redactor.known_credentials, key=len, reverse=True):
        result = result.replace(known.encode(), b"*" * len(known))
    return bytes(result)


def _strings(payload: bytes) -> Iterator[tuple[int, int, Naming | None]]:
    """Each string of a protobuf message, which may be cut. Anything else is one string."""
    waiting: list[tuple[int, int, Naming | None]] = [(0, len(payload), None)]
    for _ in range(_MOST_FIELDS):
        if not waiting:
            return
        start, end, naming = waiting.pop()
        # OTLP starts with its field 1, whose tag is the byte of a line break.
        nested = payload.startswith(b"\n", start) or (
            start and _NOT_TEXT.search(payload, start, end)
        )
        fields = _fields(payload, start, end) if nested else None
        if not fields:
            yield start, end, naming
            continue
        if len(fields) == 2:  # An attribute: its name, then its value.
            name = payload[fields[0][0] : fields[0][1]][:200].decode("latin-1")
            naming = naming_of(name) or naming
            waiting.append((*fields.pop(0), None))
        waiting += [(*span, naming) for span in fields]
    raise TooLargeError("it has too many fields to search")


def _fields(payload: bytes, position: int, end: int) -> list[Span] | None:
    """Those that state their length. None when these bytes are no message."""
    found: list[Span] = []
    while position < end:
        tag, position = _varint(payload, position)
        wire_type = tag & 7
        if tag < 8 or wire_type not in (0, 1, 2, 5):
            return None
        size = _FIXED_SIZES.get(wire_type, 0)
        if wire_type in (0, 2):
            number, position = _varint(payload, position)
            size = number if wire_type else 0
        if wire_type == 2 and size:
            found.append((min(position, end), min(position + size, end)))
        if len(found) > _MOST_FIELDS:
            raise TooLargeError("it has too many fields to search")
        position += size
    return found if position == end or end == len(payload) else None


def _varint(payload: bytes, position: int) -> tuple[int, int]:
    number = 0
    for index, byte in enumerate(payload[position : position + 10]):
        number |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return number, position + index + 1
    return number, position + 10
