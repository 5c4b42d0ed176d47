"""The labels given on the pages, by an id that the browser chose before it sent each."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Boolean, Column, Connection, Index, Table, Text, select

from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, metadata

actions = Table(
    "review_actions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("answer_id", Text, nullable=False),
    Column("given_at", UtcTime),
    Column("undone", Boolean, nullable=False),
    Column("expires_at", UtcTime, nullable=False),
    Index("review_actions_by_age", "expires_at"),
)


class ReviewAction(NamedTuple):
    id: str
    answer_id: str
    given_at: datetime | None  # That of its statements. None if its undo came first.
    undone: bool


def find(connection: Connection, action_id: str) -> ReviewAction | None:
    query = select(*actions.c[ReviewAction._fields]).where(actions.c.id == action_id)
    row = connection.execute(query).first()
    return ReviewAction(*row) if row else None


def save(connection: Connection, action: ReviewAction, until: datetime) -> None:
    statement = insert(connection, actions).values(action._asdict() | {"expires_at": until})
    undone = {"undone": action.undone}
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=undone))


def expire(connection: Connection, now: datetime) -> None:
    connection.execute(actions.delete().where(actions.c.expires_at <= now))
