"""Rows from the exports and the APIs of Langfuse and Phoenix, read as the spans that they were."""

from collections.abc import Callable
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.traces.otlp.items import Item
from sidecar.traces.payload import Payload, read_items
from sidecar.traces.rows import langfuse, phoenix
from sidecar.traces.shapes.values import mapping, sequence

_Reader = Callable[[dict[str, Any]], Item | Evaluation | None]


def is_row(value: Any) -> bool:
    return _reader_of(value) is not None


def rows_in(value: Any) -> list[Any] | None:
    """Those of a page of either API, or of one trace of Langfuse with its observations."""
    fields = mapping(value)
    if isinstance(page := fields.get("data"), list):
        return page
    if not (observations := list(filter(mapping, sequence(fields.get("observations"))))):
        return None
    trace = mapping(fields.get("trace")) or fields
    scores = filter(mapping, sequence(trace.get("scores")))
    return [*observations, *scores, trace | {"bookmarked": False}]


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
