"""Compresses stored JSON. SQLite would not, and PostgreSQL only in rows over 2 kB."""

import threading

import zstandard

_SMALL = 512
# From here on a repeat may lie too far back for the quick search.
_LARGE = 32 * 1024
_FAR_REPEATS = zstandard.ZstdCompressionParameters(
    compression_level=1, enable_ldm=True, window_log=26
)


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


def pack(json: bytes) -> bytes:
    if len(json) < _SMALL:
        return json
    if len(json) < _LARGE:
        return _codecs.compressor.compress(json)
    return zstandard.ZstdCompressor(compression_params=_FAR_REPEATS).compress(json)


def unpack(packed: bytes) -> bytes:
    is_compressed = packed.startswith(zstandard.FRAME_HEADER)
    return _codecs.decompressor.decompress(packed) if is_compressed else packed
