"""Reads traces, logs, records and platforms' exports as one stream. Content decides the format."""

import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from sidecar.config.ingest import IngestSettings
from sidecar.domain.errors import InvalidInputError
from sidecar.ingest.files import frames, tables
from sidecar.parsing.body_limits import DAMAGE, OPENERS
from sidecar.parsing.json_stream import read_objects
from sidecar.traces import Payload, read_document, read_payload
from sidecar.traces.rows import is_row, read_row, rows_in

STANDARD_INPUT = "-"
_HEAD = 2**16
_MAX_LAYERS = 4
_CODECS = {b"\x1f\x8b": "gzip", b"\x28\xb5": "zstd"}
_DEFAULT_LIMIT = IngestSettings().max_body_bytes
_NO_CONTENT = re.compile(rb"(?:\xef\xbb\xbf)?[\s\[\]\x00\xfe\xff]*")
_IN_A_BATCH = re.compile(r", batch \d+$")
_NO_KNOWN_FORMAT = (
    "not OTLP or records, as protobuf or JSON, plain or in gzip or zstd, nor an export of "
    "Langfuse or Phoenix"
)
_PHOENIX_CSV = (
    "in CSV, Phoenix's spans lose their structure: save the data frame with to_parquet, or with "
    'to_json(orient="records", lines=True)'
)
_OTHER_FORMAT = re.compile(
    rb"PK\x03\x04|BZh[1-9]|\xfd7zXZ|PAR1|SQLite format|%PDF|\x89PNG|\xff\xd8\xff|.{257}ustar", re.S
)


class FileItem(Struct, frozen=True):
    """One export request or record, and where it stands."""

    place: str
    payload: Payload


class RefusedInput(Struct, frozen=True):
    """Input that cannot be used. It is reported, and the rest goes on."""

    place: str  # Such as "traces.jsonl, line 7".
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


class _UntilFailure(io.RawIOBase):
    """Ends where its file fails, and keeps the reason: what came before still counts."""

    def __init__(self, file: Any, progress: Callable[[int], None] = lambda _: None) -> None:
        self._file, self._progress = file, progress
        self.failure: str | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        try:
            while not self.failure and (count := self._file.readinto1(buffer[filled:])):
                filled += count
        except EOFError:
            self.failure = "the compressed data is cut short"
        except DAMAGE as error:
            self.failure = f"cannot read it: {error}"
        self._progress(filled)
        return filled


def read_files(
    paths: Iterable[Path],
    progress: Callable[[int], None] = lambda _: None,
    limit: int = _DEFAULT_LIMIT,
) -> Iterator[FileItem | RefusedInput]:
    """`progress` is told of each run of bytes read. `limit` is the size of the largest batch."""
    for path in paths:
        is_standard_input = str(path) == STANDARD_INPUT
        name = "standard input" if is_standard_input else str(path)
        try:
            opened = nullcontext(sys.stdin.buffer) if is_standard_input else path.open("rb")
        except OSError as error:
            yield RefusedInput(name, f"cannot read it: {error.strerror}")
            continue
        with opened as file:
            if not is_standard_input and _is_parquet(path):
                yield from _read_rows(tables.read_parquet(file), name)
                progress(path.stat().st_size)
            else:
                yield from _read(_UntilFailure(file, progress), name, limit, layer=0)


def _is_parquet(path: Path) -> bool:
    """It is read from its end, so it cannot be a pipe."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(tables.PARQUET)) == tables.PARQUET


def _read(
    file: _UntilFailure, place: str, limit: int, layer: int
) -> Iterator[FileItem | RefusedInput]:
    source = io.BufferedReader(file, _HEAD)
    head = source.peek(_HEAD)
    if layer > _MAX_LAYERS:
        yield RefusedInput(place, "it is compressed too many times over")
    elif codec := _CODECS.get(head[:2]):
        yield from _read(_UntilFailure(OPENERS[codec](source)), place, limit, layer + 1)
    elif frames.is_protobuf(head):
        yield from _read_batches(frames.read_resources(source, limit), place, _read_protobuf)
    elif frames.is_framed(head):
        yield from _read_batches(
            frames.read_frames(source, limit),
            place,
            lambda batch, at: _read(_UntilFailure(io.BytesIO(batch)), at, limit, layer + 1),
        )
    else:
        yield from _read_text(source, head, place, limit)
    if file.failure:
        yield RefusedInput(place, file.failure)


def _read_text(
    source: IO[bytes], head: bytes, place: str, limit: int
) -> Iterator[FileItem | RefusedInput]:
    encoding = json.detect_encoding(head)
    delimiter = tables.export_delimiter(head.decode(encoding, "replace"))
    text = io.TextIOWrapper(source, encoding, "surrogateescape", newline="" if delimiter else None)
    try:
        if delimiter:
            yield from _read_rows(tables.read_csv(text, delimiter, limit), place)
        elif tables.is_phoenix_csv(head):
            yield RefusedInput(place, _PHOENIX_CSV)
        elif _is_something_else(head):
            yield RefusedInput(place, _NO_KNOWN_FORMAT)
        else:
            yield from _read_json(text, place, limit)
    except UnicodeError as error:
        yield RefusedInput(place, f"the rest is not {text.encoding}: {error}")


def _read_rows(rows: Iterable[tables.PlacedRow], name: str) -> Iterator[FileItem | RefusedInput]:
    try:
        for place, row in rows:
            yield from _read_value(row, f"{name}, {place}", read_row)
    except InvalidInputError as error:
        yield RefusedInput(name, str(error))


def _is_something_else(head: bytes) -> bool:
    """So that a picture or a CSV file is one refusal, and not one for each line."""
    if _OTHER_FORMAT.match(head):
        return True
    return b"{" not in head and _NO_CONTENT.fullmatch(head) is None


def _read_batches(
    batches: Iterator[bytes],
    place: str,
    read: Callable[[bytes, str], Iterator[FileItem | RefusedInput]],
) -> Iterator[FileItem | RefusedInput]:
    number = 1
    try:
        for batch in batches:
            yield from read(batch, _batch_place(place, number))
            number += 1
    except InvalidInputError as error:
        yield RefusedInput(_batch_place(place, number), str(error))


def _batch_place(place: str, number: int) -> str:
    """The resources inside a numbered batch get no numbers of their own."""
    return place if _IN_A_BATCH.search(place) else f"{place}, batch {number}"


def _read_protobuf(batch: bytes, place: str) -> Iterator[FileItem | RefusedInput]:
    try:
        yield from _outcomes(place, read_payload(batch, encoding="protobuf"))
    except InvalidInputError as error:
        yield RefusedInput(place, str(error))


def _read_json(source: IO[str], name: str, limit: int) -> Iterator[FileItem | RefusedInput]:
    last_line = count = 0
    for line, found in read_objects(source, limit):
        count = count + 1 if line == last_line else 1
        last_line = line
        place = f"{name}, line {line}" + (f", item {count}" if count > 1 else "")
        if (page := rows_in(found)) is not None:
            yield from _read_rows(((f"row {n}", row) for n, row in enumerate(page, 1)), place)
        else:
            yield from _read_value(found, place, read_row if is_row(found) else read_document)


def _read_value(
    value: Any, place: str, read: Callable[[Any], Payload]
) -> Iterator[FileItem | RefusedInput]:
    try:
        if isinstance(value, InvalidInputError):
            raise value
        yield from _outcomes(place, read(value))
    except InvalidInputError as error:
        yield RefusedInput(place, str(error))


def _outcomes(place: str, payload: Payload) -> Iterator[FileItem | RefusedInput]:
    yield from (RefusedInput(place, reason) for reason in payload.rejected)
    yield FileItem(place, payload)
