"""The answers that wait for a label, and which reviewer holds each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    Text,
    exists,
    func,
    select,
    text,
)

from sidecar.calibration.label_priority import HIGHEST
from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.tables import (
    TO_REVIEW,
    TO_REVIEW_BY_DOUBT,
    TO_TRACK_DOWN,
    UtcTime,
    answers,
    metadata,
)

_COUNTED_EXACTLY = 500
_MOST_DRAWS = 20
_READY = (answers.c.settled, answers.c.status != "incomplete")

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
class ReviewPool:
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


def size(connection: Connection, pool: ReviewPool) -> Count:
    """Past a few hundred it is estimated: of n uniform keys, the k-th lowest is near k / n."""
    sample_keys = select(answers.c.sample_key).where(text(TO_REVIEW), *pool.conditions())
    lowest = sample_keys.order_by(answers.c.sample_key).limit(_COUNTED_EXACTLY + 1).subquery()
    count, highest = connection.execute(select(func.count(), func.max(lowest.c.sample_key))).one()
    if count <= _COUNTED_EXACTLY:
        return Count(count, exact=True)
    return Count(max(count, round(_COUNTED_EXACTLY / highest)), exact=False)


def pick(
    connection: Connection, pool: ReviewPool, holder: str, random: Callable[[], float]
) -> str | None:
    """An audit answer at random by priority, or the most doubtful flagged one.

    Call `expire` first. `random` gives numbers in [0, 1).
    """
    free = select(*answers.c["id", "p_correct", "doubt", "priority"]).where(
        *pool.conditions(), *_free_for(holder)
    )
    for _ in range(_MOST_DRAWS):
        drawn = _next_on_circle(connection, free.where(text(TO_REVIEW)), random())
        if drawn is None or not pool.audit or random() * HIGHEST < drawn.priority:
            break
    if drawn is None or pool.audit:
        return str(drawn.id) if drawn else None
    # A doubt is a probability or only a rank, and in one order the ranks would keep the
    # probabilities waiting. So the random answer chooses the scale.
    order = answers.c["p_correct", "doubt", "sample_key"]
    flagged = free.where(text(TO_REVIEW_BY_DOUBT)).limit(1)
    if drawn.p_correct is not None:
        first = flagged.where(answers.c.p_correct.is_not(None)).order_by(*order)
    elif drawn.doubt is not None:
        ranked = flagged.where(answers.c.p_correct.is_(None), answers.c.doubt.is_not(None))
        first = ranked.order_by(*(column.desc() for column in order))
    else:
        return str(drawn.id)
    return str(connection.scalar(first) or drawn.id)


def first_free(connection: Connection, ids: Sequence[str], holder: str) -> str | None:
    """The first of these that is still unlabelled and free, unless the holder has one in hand."""
    query = select(
        answers.c.id, exists().where(*_dealt_to(holder), leases.c.answer_id == answers.c.id)
    )
    query = query.where(in_list(answers.c.id, "ids"), answers.c.label.is_(None), *_free_for(holder))
    in_hand = dict(connection.execute(query, {"ids": ids}).all())
    free = [key for key in ids if key in in_hand]
    return next((key for key in free if in_hand[key]), next(iter(free), None))


def count_reported(connection: Connection, since: datetime, service: str | None) -> Count:
    """The turns that wait only because their conversations were judged wrong."""
    only = ~answers.c.audit, answers.c.flagged.is_not(True)
    edge = _oldest_read(connection, since, service)
    count = connection.scalar(select(func.count()).where(*_reported(edge or since, service), *only))
    return Count(count or 0, exact=edge is None)


def _oldest_read(connection: Connection, since: datetime, service: str | None) -> datetime | None:
    """Where the newest few hundred reported turns end. The index alone tells, unlike their rows."""
    query = select(answers.c.received_at).where(text(TO_TRACK_DOWN), *_waiting(since, service))
    newest = query.order_by(answers.c.received_at.desc())
    edge: datetime | None = connection.scalar(newest.offset(_COUNTED_EXACTLY).limit(1))
    return edge


def reported_conversations(
    connection: Connection, since: datetime, service: str | None, holder: str
) -> list[list[str]]:
    """The free turns of the newest conversations that were judged wrong, most doubtful first."""
    query = select(*answers.c["service", "session_id", "id", "doubt"])
    newest = query.where(*_free_for(holder)).order_by(answers.c.received_at.desc())
    edge = _oldest_read(connection, since, service)
    for start in (edge, since) if edge else (since,):
        some = newest.where(*_reported(start, service)).limit(_COUNTED_EXACTLY)
        if rows := connection.execute(some).all():
            break
    found: dict[tuple[str, str], list[str]] = {}
    for row in sorted(rows, key=lambda row: -(row.doubt or 0)):
        found.setdefault((row.service, row.session_id), []).append(row.id)
    return list(found.values())


def next_of_conversation(
    connection: Connection, since: datetime, service: str | None, holder: str
) -> str | None:
    """The next turn of a conversation, judged wrong, in which the holder has labelled a turn."""
    dealt = answers.c.id.in_(select(leases.c.answer_id).where(*_dealt_to(holder)))
    begun = select(answers.c.service, answers.c.session_id).distinct()
    for own in connection.execute(begun.where(dealt, ~answers.c.conversation_verdict)).all():
        query = select(answers.c.id).where(
            answers.c.session_id == own.session_id,
            answers.c.service == own.service,
            *_reported(since, service),
            *_free_for(holder),
        )
        doubt = func.coalesce(answers.c.doubt, 0)
        if found := connection.scalar(query.order_by(doubt.desc(), answers.c.time).limit(1)):
            return str(found)
    return None


def unlabelled(since: datetime) -> list[ColumnElement[bool]]:
    """Conditions for an answer that could be dealt, whatever its flag."""
    return [answers.c.label.is_(None), *_READY, *_waiting(since, None)]


def _reported(since: datetime, service: str | None) -> list[Any]:
    # Said twice: PostgreSQL takes NOT to hold for every null, and would then scan the table.
    has_verdict = answers.c.conversation_verdict.is_not(None)
    return [text(TO_TRACK_DOWN), has_verdict, *_READY, *_waiting(since, service)]


def _dealt_to(holder: str) -> list[ColumnElement[bool]]:
    return [leases.c.holder == holder, leases.c.dealt]


def _free_for(holder: str) -> list[ColumnElement[bool]]:
    return [
        ~exists().where(leases.c.answer_id == answers.c.id, leases.c.holder != holder),
        ~exists().where(skips.c.answer_id == answers.c.id, skips.c.holder == holder),
    ]


def _next_on_circle(
    connection: Connection, query: Select[*tuple[Any, ...]], start: float
) -> Row[*tuple[Any, ...]] | None:
    """The first answer at or after a point on the circle of sample keys."""
    for side in (answers.c.sample_key >= start, answers.c.sample_key < start):
        if found := connection.execute(
            query.where(side).order_by(answers.c.sample_key).limit(1)
        ).first():
            return found
    return None


def held_by(
    connection: Connection, holder: str, since: datetime, service: str | None
) -> str | None:
    """An answer that the holder was dealt and has not labelled."""
    dealt = select(leases.c.answer_id).where(*_dealt_to(holder))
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


def skipped_among(connection: Connection, holder: str, ids: Sequence[str]) -> int:
    query = select(func.count()).where(skips.c.holder == holder, in_list(skips.c.answer_id, "ids"))
    return connection.scalar(query, {"ids": ids}) or 0


def expire(connection: Connection, now: datetime) -> None:
    for table in (leases, skips):
        connection.execute(table.delete().where(table.c.expires_at <= now))


def _waiting(since: datetime, service: str | None) -> list[ColumnElement[bool]]:
    recent = answers.c.received_at >= since
    return [recent, answers.c.service == service] if service else [recent]
