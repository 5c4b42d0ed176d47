"""Reads the rows of exports in CSV and Parquet."""

import csv
from collections.abc import Iterator
from typing import IO, Any

from sidecar.domain.errors import InvalidInputError
from sidecar.traces.rows import is_row

PARQUET = b"PAR1"

_ROWS_AT_ONCE = 100
_NO_PYARROW = "Parquet needs the extra `parquet`: pip install 'llm-uncertainty-sidecar[parquet]'"

# Where a row is, and the row or why it cannot be read.
PlacedRow = tuple[str, dict[str, Any] | InvalidInputError]


def export_delimiter(head: str) -> str | None:
    """None unless it is an export in CSV. Phoenix's data frames hold Python's reprs there."""
    header = next(iter(head.lstrip("\ufeff").splitlines()), "").replace('"', "")
    if "{" in header or "span_kind" in header:
        return None
    return next((mark for mark in ",;\t" if is_row(dict.fromkeys(header.split(mark)))), None)


def is_phoenix_csv(head: bytes) -> bool:
    header = head.partition(b"\n")[0]
    return b"span_kind" in header and b"context.span_id" in header and b"{" not in header


def read_csv(source: IO[str], delimiter: str, limit: int) -> Iterator[PlacedRow]:
    csv.field_size_limit(max(limit, csv.field_size_limit()))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    header, line = next(reader), 2
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            yield f"line {line}", InvalidInputError(f"not valid CSV: {error}")
        else:
            if any(map(str.strip, cells)) and cells != header:
                yield f"line {line}", _row(header, cells)
        line = reader.line_num + 1


def _row(header: list[str], cells: list[str]) -> dict[str, Any] | InvalidInputError:
    if len(cells) != len(header):
        return InvalidInputError(f"it has {len(cells)} cells, and the header has {len(header)}")
    try:
        "".join(cells).encode()
    except UnicodeError:
        return InvalidInputError("it is not UTF-8: save the file as UTF-8")
    # ClickHouse, which writes Langfuse's exports, has its own spelling of null.
    return {key: None if cell == r"\N" else cell for key, cell in zip(header, cells, strict=True)}


def read_parquet(file: IO[bytes]) -> Iterator[PlacedRow]:
    """Raises `InvalidInputError` when the rest of the file cannot be read."""
    try:
        import pyarrow
        from pyarrow import parquet
    except ImportError:
        raise InvalidInputError(_NO_PYARROW) from None
    try:
        batches = parquet.ParquetFile(file).iter_batches(_ROWS_AT_ONCE)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, row in enumerate(rows, start=1):
            if not is_row(row):
                raise InvalidInputError("its columns are not those of Langfuse or Phoenix")
            yield f"row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InvalidInputError(f"cannot read it as Parquet: {error}") from None
