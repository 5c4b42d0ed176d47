"""Finds answers by their words and properties, at a cost that the table's size does not set."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    func,
    literal,
    select,
    tuple_,
)

from sidecar.domain.answer import StoredAnswer
from sidecar.store import answers as stored
from sidecar.store.filters import NO_DOUBT, most_doubtful
from sidecar.store.search_filters import FEW_NAMED, Conditions, Filters, Selection, selection_of
from sidecar.store.tables import UtcTime, answers

Position = tuple[datetime, str]  # An answer's time and id.

_position = tuple_(answers.c.time, answers.c.id)


@dataclass(frozen=True)
class SearchPage:
    """`next` is where to go on. With `gave_up` the page is short because the depth ran out."""

    answers: list[StoredAnswer]
    next: Position | None = None
    gave_up: bool = False


def search(
    connection: Connection, filters: Filters, before: Position | None, limit: int, depth: int
) -> SearchPage:
    """Newest first, among the `depth` answers that come next in the best index.

    Answers that have the query as an id come before the first page, whatever their age.
    """
    chosen = selection_of(connection, filters)
    is_first = chosen.named and not before
    named = stored.newest(connection, chosen.named, FEW_NAMED) if is_first else []
    edge = _position_at(connection, chosen.indexed, before, depth) if chosen.others else None
    found = stored.newest(connection, _within(chosen, edge), limit + 1, before)
    if len(found) > limit:
        return SearchPage(named + found[:limit], (found[limit - 1].time, found[limit - 1].id))
    return SearchPage(named + found, edge, gave_up=edge is not None)


def search_by_doubt(connection: Connection, filters: Filters, limit: int, depth: int) -> SearchPage:
    """The most doubtful of the newest `depth` answers in the best index. `next` is the oldest."""
    chosen = selection_of(connection, filters)
    named = most_doubtful(connection, chosen.named, limit) if chosen.named else []
    edge = _position_at(connection, chosen.indexed, None, depth)
    found = most_doubtful(connection, _within(chosen, edge), limit)
    return SearchPage((named + found)[:limit], edge)


def count_matches(
    connection: Connection, filters: Filters, most: int, depth: int
) -> tuple[int, bool]:
    """How many match, up to `most`, and whether older answers were left unread."""
    chosen = selection_of(connection, filters)
    edge = _position_at(connection, chosen.indexed, None, depth) if chosen.others else None
    total = 0
    for conditions in (*filter(None, [chosen.named]), _within(chosen, edge)):
        newest = select(answers.c.id).where(*conditions).order_by(answers.c.time.desc())
        total += (
            connection.scalar(select(func.count()).select_from(newest.limit(most).subquery())) or 0
        )
    return min(total, most), edge is not None


def ids_by_doubt(
    connection: Connection, filters: Filters, also: Conditions, limit: int, depth: int
) -> tuple[list[str], bool]:
    """As `search_by_doubt`, and whether older answers were left unread."""
    chosen = selection_of(connection, filters)
    edge = _position_at(connection, chosen.indexed, None, depth)
    order = func.coalesce(answers.c.doubt, NO_DOUBT).desc(), answers.c.id
    ids: list[str] = []
    for conditions in (*filter(None, [chosen.named]), _within(chosen, edge)):
        query = select(answers.c.id).where(*also, *conditions).order_by(*order)
        ids += connection.scalars(query.limit(limit))
    return ids[:limit], edge is not None


def _within(chosen: Selection, edge: Position | None) -> Conditions:
    return [*chosen.indexed, *chosen.others, *([_position >= _as_sql(edge)] if edge else [])]


def _position_at(
    connection: Connection, indexed: Conditions, before: Position | None, depth: int
) -> Position | None:
    """The last answer within the depth; None when no answer lies beyond it."""
    query = select(answers.c.time, answers.c.id).where(*indexed)
    if before:
        query = query.where(_position < _as_sql(before))
    query = query.order_by(answers.c.time.desc(), answers.c.id.desc())
    rows = connection.execute(query.offset(depth - 1).limit(2)).all()
    return (rows[0].time, rows[0].id) if len(rows) == 2 else None


def _as_sql(position: Position) -> ColumnElement[Any]:
    return tuple_(literal(position[0], UtcTime()), literal(position[1]))
