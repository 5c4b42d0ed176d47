"""Finds the other answers of a conversation, which may hold copies of one turn's text."""

from sqlalchemy import ColumnElement, Connection, literal, select, tuple_

from sidecar.domain.answer import StoredAnswer
from sidecar.store.tables import UtcTime, answers
from sidecar.store.texts import HAS_TEXT

_ORDER = tuple_(answers.c.time, answers.c.arrival)


def later(connection: Connection, scored: StoredAnswer, limit: int) -> list[str]:
    """The next answers of its session that still have their text."""
    query = select(answers.c.id).where(*_beside(scored), _place(scored) <= _ORDER, HAS_TEXT)
    return list(connection.scalars(query.order_by(answers.c.time, answers.c.arrival).limit(limit)))


def reacted_to(connection: Connection, scored: StoredAnswer, limit: int) -> set[str]:
    """The answers that its question may have been a reaction to. Times may be out of order."""
    linked: list[tuple[ColumnElement[bool], ...]] = []
    if scored.turn.session_id:
        linked.append(_beside(scored))
    if scored.disputes is not None:
        linked.append((answers.c.exchange == scored.disputes, answers.c.session_id.is_(None)))
    queries = [select(answers.c.id).where(*conditions) for conditions in linked]
    time = answers.c.time
    sides = ((time <= scored.time, time.desc()), (time > scored.time, time.asc()))
    return {
        key
        for query in queries
        for side, nearest_first in sides
        for key in connection.scalars(query.where(side).order_by(nearest_first).limit(limit))
    }


def _beside(scored: StoredAnswer) -> tuple[ColumnElement[bool], ...]:
    turn = scored.turn
    return answers.c.session_id == turn.session_id, answers.c.service == turn.service


def _place(scored: StoredAnswer) -> ColumnElement[tuple[object, ...]]:
    return tuple_(literal(scored.time, UtcTime()), literal(scored.arrival))
