"""The history of labels, and the labels that wait for their answers."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import asdict
from sqlalchemy import Connection, bindparam, func, or_, select, text

from sidecar.domain.feedback import SESSION, FeedbackEvent
from sidecar.domain.labels import SET_ASIDE
from sidecar.store.batches import in_list
from sidecar.store.tables import IS_VERDICT, feedback

_FIELDS = FeedbackEvent.__struct_fields__
_COLUMNS = [feedback.c[name] for name in _FIELDS]
_PENDING = feedback.c.answer_id.is_(None)
_WORDS = ("comment", "true_label", "category")
_HAS_WORDS = or_(*(feedback.c[name].is_not(None) for name in _WORDS))
_OF_ANSWER = feedback.c.target_kind != SESSION
_IN_ORDER = feedback.c.given_at, feedback.c.position, feedback.c.number
_WAITING_FOR = select(feedback.c.number, *_COLUMNS).where(
    _PENDING, _OF_ANSWER, in_list(feedback.c.target, "targets")
)
_VERDICTS_ON = (
    select(feedback.c.number, feedback.c.answer_id, *_COLUMNS)
    .where(text(IS_VERDICT), in_list(feedback.c.target, "sessions"))
    .order_by(*_IN_ORDER)
)


class StoredVerdict(NamedTuple):
    number: int
    answer_id: str | None  # Of the last turn that it is about; None while it waits for one.
    statement: FeedbackEvent


def add(
    connection: Connection, statements: Sequence[tuple[str | None, FeedbackEvent]], now: datetime
) -> None:
    """Each statement comes with its answer's id, or with None when it has to wait."""
    rows = [
        asdict(statement) | {"answer_id": answer_id, "received_at": now}
        for answer_id, statement in statements
    ]
    if rows:
        connection.execute(feedback.insert(), rows)


def histories(
    connection: Connection, answer_ids: Collection[str]
) -> dict[str, list[FeedbackEvent]]:
    """Each answer's statements, oldest first."""
    found: dict[str, list[FeedbackEvent]] = {answer_id: [] for answer_id in answer_ids}
    query = select(feedback.c.answer_id, *_COLUMNS).where(feedback.c.answer_id.in_(answer_ids))
    for answer_id, *values in connection.execute(query.where(_OF_ANSWER).order_by(*_IN_ORDER)):
        found[answer_id].append(_statement(values))
    return found


def pending(connection: Connection, targets: Collection[str]) -> dict[int, FeedbackEvent]:
    """The statements that wait for any of these ids, by row number."""
    rows = connection.execute(_WAITING_FOR, {"targets": targets})
    return {number: _statement(values) for number, *values in rows}


def verdicts(connection: Connection, sessions: Collection[str]) -> dict[str, list[StoredVerdict]]:
    """Those of each of these sessions that has any, oldest first."""
    found: dict[str, list[StoredVerdict]] = {}
    rows = connection.execute(_VERDICTS_ON, {"sessions": sessions}) if sessions else ()
    for number, answer_id, *values in rows:
        verdict = StoredVerdict(number, answer_id, _statement(values))
        found.setdefault(verdict.statement.target, []).append(verdict)
    return found


def sessions_judged(connection: Connection, after: datetime, until: datetime) -> set[str]:
    received = feedback.c.received_at > after, feedback.c.received_at <= until
    return set(connection.scalars(select(feedback.c.target).where(text(IS_VERDICT), *received)))


def count_pending(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(feedback).where(_PENDING)) or 0


def attach(connection: Connection, answer_ids: Mapping[int, str]) -> None:
    """Give waiting statements, named by row number, their answers."""
    rows = [{"row": number, "answer_id": answer_id} for number, answer_id in answer_ids.items()]
    if rows:
        connection.execute(feedback.update().where(feedback.c.number == bindparam("row")), rows)


def move(connection: Connection, from_id: str, to_id: str) -> None:
    connection.execute(
        feedback.update().where(feedback.c.answer_id == from_id).values(answer_id=to_id)
    )


def set_aside(connection: Connection, answer_id: str) -> None:
    own = feedback.update().where(feedback.c.answer_id == answer_id, _OF_ANSWER)
    connection.execute(own.values(source=SET_ASIDE))


def expire_pending(connection: Connection, before: datetime) -> list[FeedbackEvent]:
    expired = feedback.delete().where(_PENDING, feedback.c.received_at < before)
    return [_statement(row) for row in connection.execute(expired.returning(*_COLUMNS))]


def drop_pending(connection: Connection, targets: Collection[str]) -> int:
    waiting = feedback.delete().where(_PENDING, _OF_ANSWER, in_list(feedback.c.target, "targets"))
    return connection.execute(waiting, {"targets": targets}).rowcount


def drop_pending_verdicts(connection: Connection, sessions: Collection[str]) -> int:
    waiting = feedback.delete().where(_PENDING, ~_OF_ANSWER, in_list(feedback.c.target, "ids"))
    return connection.execute(waiting, {"ids": sessions}).rowcount if sessions else 0


def clear_pending(connection: Connection, before: datetime, limit: int) -> int:
    """Remove the words of statements that have waited since before a time."""
    old = select(feedback.c.number).where(_PENDING, _HAS_WORDS, feedback.c.received_at < before)
    chosen = feedback.update().where(feedback.c.number.in_(old.limit(limit)))
    return connection.execute(chosen.values(dict.fromkeys(_WORDS))).rowcount


def worded(
    connection: Connection, answer_ids: Collection[str]
) -> list[tuple[int, str, FeedbackEvent]]:
    """The statements that hold users' words, each with its row number and its answer."""
    query = select(feedback.c.number, feedback.c.answer_id, *_COLUMNS)
    query = query.where(in_list(feedback.c.answer_id, "ids"), _HAS_WORDS)
    rows = connection.execute(query, {"ids": answer_ids})
    return [(number, answer_id, _statement(values)) for number, answer_id, *values in rows]


def reword(connection: Connection, statements: Mapping[int, FeedbackEvent]) -> None:
    rows = [
        {"row": number} | {name: getattr(event, name) for name in _WORDS}
        for number, event in statements.items()
    ]
    if rows:
        connection.execute(feedback.update().where(feedback.c.number == bindparam("row")), rows)


def _statement(values: Sequence[Any]) -> FeedbackEvent:
    return FeedbackEvent(**dict(zip(_FIELDS, values, strict=True)))
