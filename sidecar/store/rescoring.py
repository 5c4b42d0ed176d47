"""Walks through stored answers to score them again, and keeps the place that it has reached."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, bindparam, literal, select, tuple_

from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, UNJUDGED
from sidecar.domain.answer import Scored
from sidecar.store.database import lock
from sidecar.store.tables import UtcTime, answers, metadata

Place = tuple[str, str, datetime, str]  # Service, model, time of receipt and id.

# At most one row. Another run's place says nothing once this one has rewritten answers.
rescoring = Table(
    "rescoring",
    metadata,
    Column("run", Text, primary_key=True),
    Column("progress", Text, nullable=False),
)

_FLAGS = {None: UNJUDGED, False: UNFLAGGED, True: FLAGGED}


class Scope(Struct, frozen=True):
    service: str | None = None
    model: str | None = None
    since: datetime | None = None  # By the time of receipt.


def lock_progress(connection: Connection, run: str) -> str | None:
    lock(connection, "duty", ["rescore"])
    saved: str | None = connection.scalar(
        select(rescoring.c.progress).where(rescoring.c.run == run)
    )
    return saved


def save_progress(connection: Connection, run: str, progress: str | None) -> None:
    """None ends the run."""
    connection.execute(rescoring.delete())
    if progress is not None:
        connection.execute(rescoring.insert(), {"run": run, "progress": progress})


def following(
    connection: Connection, scope: Scope, until: datetime, after: Place | None, limit: int
) -> list[Place]:
    order = tuple(answers.c["service", "model", "received_at", "id"])
    query = select(*order).where(answers.c.received_at <= until)
    for name in ("service", "model"):
        if (value := getattr(scope, name)) is not None:
            query = query.where(answers.c[name] == value)
    if scope.since:
        query = query.where(answers.c.received_at >= scope.since)
    if after:
        edge = [*map(literal, after[:2]), literal(after[2], UtcTime()), literal(after[3])]
        # The first condition is one that the index of groups can start from.
        query = query.where(tuple_(*order[:3]) >= tuple_(*edge[:3]), tuple_(*order) > tuple_(*edge))
    rows = connection.execute(query.order_by(*order).limit(limit))
    return [(row.service, row.model, row.received_at, row.id) for row in rows]


def keep_first_flags(connection: Connection, shown: Sequence[Scored]) -> None:
    """Labels were chosen by the flag that people saw, so their weights need it."""
    rows = [{"key": each.id, "first_flag": _FLAGS[each.verdict.flagged]} for each in shown]
    if rows:
        unchanged = (answers.c.id == bindparam("key")) & answers.c.first_flag.is_(None)
        connection.execute(answers.update().where(unchanged), rows)
