"""The queue of resampling jobs. A job's row lives until the job ends."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import takewhile
from typing import Any
from uuid import uuid4

from msgspec.structs import asdict
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    Row,
    Select,
    Table,
    Text,
    delete,
    func,
    select,
    tuple_,
    update,
)

from sidecar.domain.job import EVERY_JOB, Backlog, Job, JobSelection, Lease
from sidecar.store.batches import in_list
from sidecar.store.tables import UtcTime, metadata

jobs = Table(
    "jobs",
    metadata,
    Column("answer_id", Text, primary_key=True),
    Column("revision", Integer, nullable=False),
    Column("cause", Text, nullable=False),
    Column("priority", Double, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("deadline", UtcTime, nullable=False),
    Column("lane", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    # When a worker may next take it: the end of a lease, or of the wait before a retry.
    Column("free_at", UtcTime, nullable=False),
    Column("token", Text),
)
# Claims read this from the front, and shedding from the back.
Index("jobs_by_rank", jobs.c.priority.desc(), jobs.c.created_at)

_RANK = (jobs.c.priority.desc(), jobs.c.created_at)


def enqueue(connection: Connection, new: Sequence[Job]) -> None:
    """Add jobs. Each replaces any job of its answer, whose worker can then no longer end it."""
    rows = {
        job.answer_id: asdict(job) | {"attempts": 0, "free_at": job.created_at, "token": None}
        for job in new
    }
    if rows:
        cancel(connection, rows)
        connection.execute(jobs.insert(), list(rows.values()))


def cancel(connection: Connection, answer_ids: Collection[str]) -> None:
    if answer_ids:
        connection.execute(
            delete(jobs).where(in_list(jobs.c.answer_id, "ids")), {"ids": answer_ids}
        )


def find(connection: Connection, answer_id: str) -> Job | None:
    row = connection.execute(select(jobs).where(jobs.c.answer_id == answer_id)).first()
    return _job(row) if row else None


def backlog(connection: Connection) -> Backlog:
    depth, oldest = connection.execute(select(func.count(), func.min(jobs.c.created_at))).one()
    return Backlog(depth, oldest)


def claim(
    connection: Connection,
    limit: int,
    now: datetime,
    until: datetime,
    lane: JobSelection = EVERY_JOB,
) -> list[Lease]:
    """Lease the most useful free jobs.

    A job that has been tried before goes alone: if it is what broke its batch, or killed its
    worker, it must not use up the attempts of the others.
    """
    rows = _lock(connection, select(jobs).where(_free(now, lane)).order_by(*_RANK).limit(limit))
    # A batch is paid for under one cap, so protected jobs do not share theirs with others.
    protected = bool(rows) and _job(rows[0]).protected
    alike = takewhile(lambda row: row.attempts == 0 and _job(row).protected == protected, rows)
    return _lease(connection, list(alike) or rows[:1], until)


def claim_last(
    connection: Connection,
    limit: int,
    now: datetime,
    until: datetime,
    lane: JobSelection = EVERY_JOB,
) -> list[Lease]:
    """Lease the least useful free jobs, to shed them."""
    last_first = (
        select(jobs).where(_free(now, lane)).order_by(jobs.c.priority, jobs.c.created_at.desc())
    )
    return _lease(connection, _lock(connection, last_first.limit(limit)), until)


def count_free(connection: Connection, now: datetime, lane: JobSelection = EVERY_JOB) -> int:
    return connection.execute(select(func.count()).where(_free(now, lane))).scalar_one()


def renew(connection: Connection, leases: Sequence[Lease], until: datetime) -> None:
    # A row that is locked is being ended or replaced. Waiting for it could deadlock.
    rows = _lock(connection, select(jobs).where(_held(leases)))
    ids = [row.answer_id for row in rows]
    connection.execute(update(jobs).where(jobs.c.answer_id.in_(ids)).values(free_at=until))


def release(connection: Connection, lease: Lease, free_at: datetime, *, tried: bool) -> None:
    """Put a job back. When it was not `tried`, the attempt does not count."""
    attempts = lease.attempt if tried else lease.attempt - 1
    connection.execute(
        update(jobs).where(_held([lease])).values(token=None, free_at=free_at, attempts=attempts)
    )


def finish(connection: Connection, leases: Sequence[Lease]) -> set[str]:
    """End jobs. Gives the answer ids of those whose lease was still held."""
    ended = connection.execute(delete(jobs).where(_held(leases)).returning(jobs.c.answer_id))
    return set(ended.scalars())


def _free(now: datetime, lane: JobSelection) -> ColumnElement[bool]:
    ours = jobs.c.lane.not_in(lane.besides) if lane.only is None else jobs.c.lane == lane.only
    return (jobs.c.free_at <= now) & ours


def _held(leases: Sequence[Lease]) -> ColumnElement[bool]:
    pairs = [(lease.job.answer_id, lease.token) for lease in leases]
    return tuple_(jobs.c.answer_id, jobs.c.token).in_(pairs)


def _lock(connection: Connection, query: Select[Any]) -> Sequence[Row[Any]]:
    return connection.execute(query.with_for_update(skip_locked=True)).all()


def _lease(connection: Connection, rows: Sequence[Row[Any]], until: datetime) -> list[Lease]:
    if not rows:
        return []
    token = uuid4().hex
    connection.execute(
        update(jobs)
        .where(jobs.c.answer_id.in_([row.answer_id for row in rows]))
        .values(token=token, free_at=until, attempts=jobs.c.attempts + 1)
    )
    return [Lease(_job(row), token, row.attempts + 1) for row in rows]


def _job(row: Row[Any]) -> Job:
    return Job(**{name: getattr(row, name) for name in Job.__struct_fields__})
