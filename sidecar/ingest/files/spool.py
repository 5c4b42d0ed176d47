"""Values put aside in a file, so that memory holds only where they are."""

import io
from typing import IO, Any, NamedTuple, TypeVar

import msgspec

IN_MEMORY = 16 * 2**20

T = TypeVar("T")


class Extent(NamedTuple):
    offset: int
    size: int


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def put(self, value: Any) -> Extent:
        offset = self._file.seek(0, io.SEEK_END)
        return Extent(offset, self._file.write(msgspec.json.encode(value)))

    def get(self, extent: Extent, kind: type[T]) -> T:
        self._file.seek(extent.offset)
        return msgspec.json.decode(self._file.read(extent.size), type=kind)
