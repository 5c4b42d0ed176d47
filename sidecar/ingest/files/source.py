"""A stream of bytes that can be looked into before it is read, and decompressed as it goes."""

import zlib
from collections.abc import Callable, Iterator
from typing import Protocol

import zstandard

from sidecar.domain.errors import InvalidInputError

CHUNK = 2**18
# Compressed input goes in small steps, since each can grow some 30,000 times.
_STEP = 2**10


class ByteStream:
    """When its chunks fail, it ends there and keeps the reason: what came before still counts."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._buffer = bytearray()
        self.failure: str | None = None

    def peek(self, size: int) -> bytes:
        try:
            while len(self._buffer) < size and (chunk := next(self._chunks, None)) is not None:
                self._buffer += chunk
        except InvalidInputError as error:
            self.failure = str(error)
        except OSError as error:
            self.failure = f"cannot read it: {error.strerror or error}"
        return bytes(self._buffer[:size])

    def read(self, size: int) -> bytes:
        data = self.peek(size)
        del self._buffer[:size]
        return data


class _Decompressor(Protocol):
    def decompress(self, data: bytes, /) -> bytes: ...

    @property
    def eof(self) -> bool: ...

    @property
    def unused_data(self) -> bytes: ...


_FORMATS: dict[bytes, tuple[str, Callable[[], _Decompressor]]] = {
    b"\x1f\x8b": ("gzip", lambda: zlib.decompressobj(zlib.MAX_WBITS | 16)),
    b"\x28\xb5\x2f\xfd": ("zstd", lambda: zstandard.ZstdDecompressor().decompressobj()),
}


def decompressed(source: ByteStream) -> ByteStream | None:
    """What a compressed source holds. None when it is not compressed."""
    for magic, (name, start) in _FORMATS.items():
        if source.peek(len(magic)) == magic:
            return ByteStream(_decompress(source, name, start))
    return None


def _decompress(
    source: ByteStream, name: str, start: Callable[[], _Decompressor]
) -> Iterator[bytes]:
    """Files that were appended to hold several compressed streams in a row."""
    stream, data = start(), b""
    while data := data or source.read(_STEP):
        if stream.eof:
            stream = start()
        try:
            yield stream.decompress(data)
        except (zlib.error, zstandard.ZstdError) as error:
            raise InvalidInputError(f"the {name} data is damaged: {error}") from None
        data = stream.unused_data if stream.eof else b""
    if not stream.eof:
        raise InvalidInputError(f"the {name} data is cut short")
