"""Keeps the parts of a trace for as long as more may come."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select, true

from sidecar.domain.part import Part
from sidecar.store.database import insert
from sidecar.store.tables import traces

_IDS_IN_A_QUERY = 5000

_parts = msgspec.json.Decoder(list[Part]).decode


class Staged(Struct, frozen=True):
    trace_id: str
    parts: list[Part]
    updated_at: datetime
    waiting: bool  # It has parts that have not been assembled.


def load(connection: Connection, trace_ids: Collection[str]) -> dict[str, Staged]:
    rows = connection.execute(select(traces).where(traces.c.trace_id.in_(trace_ids)))
    return {
        row.trace_id: Staged(row.trace_id, _parts(row.parts), row.updated_at, row.waiting)
        for row in rows
    }


def existing(connection: Connection, trace_ids: Sequence[str]) -> set[str]:
    found: set[str] = set()
    for start in range(0, len(trace_ids), _IDS_IN_A_QUERY):
        wanted = traces.c.trace_id.in_(trace_ids[start : start + _IDS_IN_A_QUERY])
        found.update(connection.scalars(select(traces.c.trace_id).where(wanted)))
    return found


def save(connection: Connection, staged: Sequence[Staged]) -> None:
    rows = [
        {
            "trace_id": trace.trace_id,
            "updated_at": trace.updated_at,
            "waiting": trace.waiting,
            "parts": msgspec.json.encode(trace.parts),
        }
        for trace in staged
    ]
    if rows:
        statement = insert(connection, traces)
        changed = {name: statement.excluded[name] for name in ("updated_at", "waiting", "parts")}
        connection.execute(
            statement.on_conflict_do_update(index_elements=["trace_id"], set_=changed), rows
        )


def mark_assembled(connection: Connection, trace_ids: Collection[str]) -> None:
    connection.execute(
        traces.update().where(traces.c.trace_id.in_(trace_ids)).values(waiting=False)
    )


def remove(connection: Connection, trace_ids: Collection[str]) -> None:
    connection.execute(traces.delete().where(traces.c.trace_id.in_(trace_ids)))


def take(connection: Connection, trace_ids: Collection[str]) -> Sequence[bytes]:
    """Remove traces, and give their parts as they were stored."""
    removal = traces.delete().where(traces.c.trace_id.in_(trace_ids))
    return connection.scalars(removal.returning(traces.c.parts)).all()


def quiet_since(
    connection: Connection, since: datetime, only_waiting: bool, limit: int
) -> list[str]:
    query = select(traces.c.trace_id).where(traces.c.updated_at <= since)
    if only_waiting:
        query = query.where(traces.c.waiting == true())
    return list(connection.scalars(query.order_by(traces.c.updated_at).limit(limit)))


def overflow_time(connection: Connection, capacity: int) -> datetime | None:
    """When the newest trace that does not fit was last added to; None when all fit."""
    query = select(traces.c.updated_at).order_by(traces.c.updated_at.desc())
    time: datetime | None = connection.scalar(query.offset(capacity).limit(1))
    return time
