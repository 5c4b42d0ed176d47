"""The answers that wait for a label, and which reviewer holds each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    exists,
    func,
    select,
    text,
)

from sidecar.store.database import insert
from sidecar.store.tables import TO_REVIEW, UtcTime, answers, metadata

_COUNTED_EXACTLY = 500

# A holder is one browser. A lease outlives the label, so that the label can be undone in peace.
leases = Table(
    "review_leases",
    metadata,
    Column("answer_id", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("dealt", Boolean, nullable=False),  # The queue chose it; a reviewer did not.
    Column("expires_at", UtcTime, nullable=False),
)

skips = Table(
    "review_skips",
    metadata,
    Column("holder", Text, primary_key=True),
    Column("answer_id", Text, primary_key=True),
    Column("expires_at", UtcTime, nullable=False),
)


@dataclass(frozen=True)
class Pool:
    """The audit sample, or the flagged answers outside it.

    The two share no answer, so the labelled part of the audit sample is itself a random sample.
    """

    audit: bool
    since: datetime
    service: str | None

    def conditions(self) -> list[ColumnElement[bool]]:
        return [answers.c.audit == self.audit, *_waiting(self.since, self.service)]


@dataclass(frozen=True)
class Count:
    value: int
    exact: bool


def size(connection: Connection, pool: Pool) -> Count:
    """Past a few hundred it is estimated: of n uniform lots, the k-th lowest is near k / n."""
    lots = _to_review(answers.c.lot).where(*pool.conditions()).order_by(answers.c.lot)
    lowest = lots.limit(_COUNTED_EXACTLY + 1).subquery()
    count, highest = connection.execute(select(func.count(), func.max(lowest.c.lot))).one()
    if count <= _COUNTED_EXACTLY:
        return Count(count, exact=True)
    return Count(max(count, round(_COUNTED_EXACTLY / highest)), exact=False)


def pick(connection: Connection, pool: Pool, holder: str, start: float) -> str | None:
    """The first free answer at or after a point on the circle of lots. Call `expire` first."""
    free = _to_review(answers.c.id).where(
        *pool.conditions(),
        ~exists().where(leases.c.answer_id == answers.c.id, leases.c.holder != holder),
        ~exists().where(skips.c.answer_id == answers.c.id, skips.c.holder == holder),
    )
    for side in (answers.c.lot >= start, answers.c.lot < start):
        if found := connection.scalar(free.where(side).order_by(answers.c.lot).limit(1)):
            return str(found)
    return None


def in_hand(
    connection: Connection, holder: str, since: datetime, service: str | None
) -> str | None:
    """An answer that the holder was dealt and has not labelled."""
    dealt = select(leases.c.answer_id).where(leases.c.holder == holder, leases.c.dealt)
    query = select(answers.c.id).where(
        answers.c.id.in_(dealt), answers.c.label.is_(None), *_waiting(since, service)
    )
    return min(connection.scalars(query), default=None)


def hold(connection: Connection, answer_id: str, holder: str, until: datetime, dealt: bool) -> bool:
    """Take or extend a lease; False when it is somebody else's. Call `expire` first."""
    row = {"answer_id": answer_id, "holder": holder, "dealt": dealt, "expires_at": until}
    statement = insert(connection, leases).values(row)
    statement = statement.on_conflict_do_update(
        index_elements=[leases.c.answer_id],
        set_={"expires_at": until, "dealt": leases.c.dealt | statement.excluded.dealt},
        where=leases.c.holder == holder,
    )
    return connection.scalar(statement.returning(leases.c.answer_id)) is not None


def skip(connection: Connection, answer_id: str, holder: str, until: datetime) -> None:
    """Hand an answer back to the other reviewers."""
    connection.execute(
        leases.delete().where(leases.c.answer_id == answer_id, leases.c.holder == holder)
    )
    row = {"holder": holder, "answer_id": answer_id, "expires_at": until}
    connection.execute(insert(connection, skips).on_conflict_do_nothing(), row)


def unskip(connection: Connection, holder: str, answer_id: str | None) -> None:
    """With no id, all that the holder skipped."""
    own = skips.delete().where(skips.c.holder == holder)
    connection.execute(own if answer_id is None else own.where(skips.c.answer_id == answer_id))


def count_skipped(connection: Connection, holder: str, since: datetime, service: str | None) -> int:
    own = select(skips.c.answer_id).where(skips.c.holder == holder)
    query = select(func.count()).where(
        answers.c.id.in_(own), answers.c.label.is_(None), *_waiting(since, service)
    )
    return connection.scalar(query) or 0


def expire(connection: Connection, now: datetime) -> None:
    for table in (leases, skips):
        connection.execute(table.delete().where(table.c.expires_at <= now))


def _to_review(column: ColumnElement[Any]) -> Select[Any]:
    return select(column).where(text(TO_REVIEW))


def _waiting(since: datetime, service: str | None) -> list[ColumnElement[bool]]:
    recent = answers.c.received_at >= since
    return [recent, answers.c.service == service] if service else [recent]
