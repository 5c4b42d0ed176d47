"""Keeps the parts of a trace for as long as more may come."""

from collections.abc import Collection, Container, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, bindparam, select, text

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.store.batches import append, in_list
from sidecar.store.tables import traces

_encode = msgspec.json.Encoder().encode
_parts = msgspec.json.Decoder(list[ParsedSpan]).decode

_NAMED = in_list(traces.c.trace_id, "ids")
_LOAD = select(*traces.c["trace_id", "parts", "updated_at", "waiting", "received_at"]).where(_NAMED)
_REMOVE = traces.delete().where(_NAMED)
_OLDEST_FINISHED = (
    select(*traces.c["trace_id", "updated_at"])
    .where(traces.c.finished, traces.c.updated_at <= bindparam("since"))
    .order_by(traces.c.updated_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)


class StagedTrace(Struct, frozen=True):
    trace_id: str
    parts: list[ParsedSpan]
    updated_at: datetime
    waiting: bool  # It has parts that have not been assembled.
    received_at: datetime  # Of its first part.


def load(connection: Connection, trace_ids: Collection[str]) -> dict[str, StagedTrace]:
    rows = connection.execute(_LOAD, {"ids": trace_ids}).all() if trace_ids else ()
    return {key: StagedTrace(key, _parts(parts), *rest) for key, parts, *rest in rows}


def existing(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(traces.c.trace_id).where(_NAMED), {"ids": trace_ids}))


def add(
    connection: Connection, staged: Sequence[StagedTrace], finished: Container[str] = ()
) -> None:
    """`finished` names those whose turns are all stored. Remove an earlier version first."""
    rows = [
        {
            "trace_id": trace.trace_id,
            "received_at": trace.received_at,
            "updated_at": trace.updated_at,
            "waiting": trace.waiting,
            "finished": trace.trace_id in finished,
            "parts": _encode(trace.parts),
        }
        for trace in staged
    ]
    append(connection, traces, rows)


def mark_assembled(connection: Connection, trace_ids: Collection[str]) -> None:
    connection.execute(traces.update().where(_NAMED).values(waiting=False), {"ids": trace_ids})


def remove(connection: Connection, trace_ids: Collection[str]) -> None:
    if trace_ids:
        connection.execute(_REMOVE, {"ids": trace_ids})


def remove_finished(connection: Connection, since: datetime, limit: int) -> datetime | None:
    """Remove, unread, the oldest that have been quiet since then and whose turns are all stored.

    If more may be left, gives the time that it got to. It needs no lock on a trace: a writer that
    has loaded one writes all of its parts back.
    """
    rows = connection.execute(_OLDEST_FINISHED, {"since": since, "most": limit}).all()
    remove(connection, [trace_id for trace_id, _ in rows])
    return rows[-1].updated_at if len(rows) == limit else None


def take(connection: Connection, trace_ids: Collection[str]) -> Sequence[bytes]:
    """Remove traces, and give their parts as they were stored."""
    return connection.scalars(_REMOVE.returning(traces.c.parts), {"ids": trace_ids}).all()


def quiet_since(
    connection: Connection, since: datetime, only_waiting: bool, limit: int
) -> list[str]:
    """Those that have more to store."""
    wanted = text("waiting" if only_waiting else "NOT finished")  # The first as in its index.
    query = select(traces.c.trace_id).where(traces.c.updated_at <= since, wanted)
    return list(connection.scalars(query.order_by(traces.c.updated_at).limit(limit)))


def overflow_time(connection: Connection, capacity: int) -> datetime | None:
    """When the newest trace that does not fit was last added to; None when all fit."""
    query = select(traces.c.updated_at).order_by(traces.c.updated_at.desc())
    time: datetime | None = connection.scalar(query.offset(capacity).limit(1))
    return time
