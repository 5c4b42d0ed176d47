"""Rows from the exports and the APIs of Langfuse and Phoenix, read as the spans that they were."""

from collections.abc import Callable
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.traces.otlp.items import Item
from sidecar.traces.payload import Payload, read_items
from sidecar.traces.rows import langfuse, phoenix

_Reader = Callable[[dict[str, Any]], Item | Evaluation | None]


def is_row(value: Any) -> bool:
    return _reader_of(value) is not None


def read_row(row: Any) -> Payload:
    read = _reader_of(row)
    if read is None:
        raise InvalidInputError("not a span, an observation or a score of Langfuse or Phoenix")
    try:
        found = read(row)
    except RecursionError:
        raise InvalidInputError("the row is nested too deeply") from None
    if isinstance(found, Evaluation):
        return Payload(scores=[found])
    return read_items([found] if found else [])


def _reader_of(row: Any) -> _Reader | None:
    if not isinstance(row, dict):
        return None
    return phoenix.reader_of(row) or langfuse.reader_of(row)
