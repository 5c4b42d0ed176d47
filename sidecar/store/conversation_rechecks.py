"""Answers whose conversation another replica may have been changing as they were stored."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, Connection, Index, Integer, Table, Text, select

from sidecar.store.batches import append
from sidecar.store.tables import Serial, UtcTime, metadata

second_looks = Table(
    "second_looks",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("answer_id", Text, nullable=False),
    Column("due", UtcTime, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("seen", Text),
    Index("second_looks_by_due", "due"),
)


class ConversationRecheck(NamedTuple):
    answer_id: str
    due: datetime
    tries: int
    seen: str | None  # A digest of the answers that were around it. None: work was left undone.


def add(connection: Connection, looks: Sequence[ConversationRecheck]) -> None:
    append(connection, second_looks, [look._asdict() for look in looks])


def any_due(connection: Connection, now: datetime) -> bool:
    due = select(second_looks.c.number).where(second_looks.c.due <= now)
    return connection.scalar(due.limit(1)) is not None


def take(connection: Connection, now: datetime, limit: int) -> list[ConversationRecheck]:
    due = select(second_looks).where(second_looks.c.due <= now).order_by(second_looks.c.due)
    rows = connection.execute(due.limit(limit).with_for_update(skip_locked=True)).all()
    taken = second_looks.c.number.in_([row.number for row in rows])
    connection.execute(second_looks.delete().where(taken))
    return [ConversationRecheck(row.answer_id, row.due, row.tries, row.seen) for row in rows]
