"""Ids, times and numbers, as JSON, CSV and Parquet each hold them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.traces.otlp.items import usable_time
from sidecar.traces.shapes.values import name

_EPOCH = datetime.fromtimestamp(0, UTC)


def nanoseconds(cell: Any) -> int:
    """0 for an empty cell. A time without a zone is UTC, and a number counts milliseconds."""
    if not cell:
        return 0
    try:
        if isinstance(cell, int | float):
            return usable_time(int(cell * 1000) * 1000)
        time = cell if isinstance(cell, datetime) else datetime.fromisoformat(cell)
        since = (time if time.tzinfo else time.replace(tzinfo=UTC)) - _EPOCH
        return usable_time(since // timedelta(microseconds=1) * 1000)
    except (TypeError, ValueError, OverflowError):
        raise InvalidInputError(
            f"{str(cell)[:40]!r} is not a time of the form 2026-01-31 23:59:59"
        ) from None


def trace_id_of(cell: Any) -> str | None:
    """It need not be hex: Langfuse takes any text."""
    return (found := name(cell)) and canonical_trace_id(found)


def link_of(trace: Any, span: Any, parent: Any, start: Any, end: Any) -> ParsedSpan:
    trace_id, span_id, parent_id = trace_id_of(trace), name(span), name(parent)
    if not (trace_id and span_id):
        raise InvalidInputError("the row needs an id and a trace id")
    began, ended = nanoseconds(start), nanoseconds(end)
    return ParsedSpan(
        trace_id, span_id, parent_id, not parent_id, began or ended, max(began, ended)
    )


def number_of(cell: Any) -> float | None:
    if cell is None or cell == "":
        return None
    try:
        return float({"true": 1, "false": 0}.get(str(cell).lower(), cell))
    except (TypeError, ValueError, OverflowError):
        raise InvalidInputError(f"{str(cell)[:40]!r} is not a number") from None
