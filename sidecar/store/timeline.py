"""Reads a service's answers in the order of their replies."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, literal, select, tuple_, union_all

from sidecar.store.tables import UtcTime, answers

_SERVICES_AT_ONCE = 100
_ORDER = tuple(answers.c["service", "time", "arrival", "id"])


class AnswerPlace(NamedTuple):
    """Sorts a service's answers in the order of their replies."""

    service: str
    time: datetime
    arrival: int
    id: str


def newest_signals(
    connection: Connection, services: Sequence[str], limit: int, before: AnswerPlace | None = None
) -> dict[str, list[tuple[str, str]]]:
    """The id and the signals, as JSON, of each service's newest answers, oldest first."""
    newest = select(*_ORDER, answers.c.signals, answers.c.signal_log_odds)
    newest = newest.order_by(*(column.desc() for column in _ORDER[1:])).limit(limit)
    if before:
        newest = newest.where(answers.c.time <= before.time, tuple_(*_ORDER) < _edge(before))
    found: dict[str, list[tuple[str, str]]] = {service: [] for service in services}
    for start in range(0, len(services), _SERVICES_AT_ONCE):
        names = services[start : start + _SERVICES_AT_ONCE]
        each = (select(newest.where(answers.c.service == name).subquery()) for name in names)
        for row in sorted(connection.execute(union_all(*each)), key=lambda row: row[:4]):
            if row.signal_log_odds is not None:
                found[row.service].append((row.id, row.signals))
    return found


def following(
    connection: Connection,
    conditions: Iterable[ColumnElement[bool]],
    after: AnswerPlace | None,
    limit: int,
) -> list[AnswerPlace]:
    """The next places, by service and then by time."""
    query = select(*_ORDER).where(*conditions).order_by(*_ORDER).limit(limit)
    if after:
        # The first condition is one that the index of services can start from.
        start = tuple_(literal(after.service), literal(after.time, UtcTime()))
        query = query.where(tuple_(*_ORDER[:2]) >= start, tuple_(*_ORDER) > _edge(after))
    return [AnswerPlace(*row) for row in connection.execute(query)]


def received_between(since: datetime | None, until: datetime) -> list[ColumnElement[bool]]:
    return [answers.c.received_at <= until, *([answers.c.received_at >= since] if since else [])]


def _edge(place: AnswerPlace) -> ColumnElement[Any]:
    return tuple_(*(literal(each, column.type) for each, column in zip(place, _ORDER, strict=True)))
