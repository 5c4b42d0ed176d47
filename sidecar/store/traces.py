"""Keeps the spans of traces that may still grow. Each arrival appends one row of spans."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    bindparam,
    select,
    text,
)

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.store.batches import append, in_list
from sidecar.store.tables import UtcTime, metadata, partial_index
from sidecar.traces.packing import SpanPack, digests_of, links_in, unpack


class TraceState(Struct, frozen=True):
    """What is known of a staged trace without reading its spans."""

    trace_id: str
    received_at: datetime  # Of its first span.
    updated_at: datetime
    waiting: bool = False  # It is to be assembled when it has been quiet for a while.
    finished: bool = False  # Closing it would store nothing more.
    arrivals: int = 0  # Its rows in `staged_spans`.
    size: int = 0  # The bytes of its pack.
    has_root: bool = False
    has_readings: bool = False  # A convention has read one of its spans.
    has_secrets: bool = False  # A credential was redacted in one of its prompts.
    reply_end: int | None = None  # When the last span ended that may have ended a turn.


traces = Table(
    "staged_traces",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("received_at", UtcTime, nullable=False),
    Column("updated_at", UtcTime, nullable=False),
    Column("waiting", Boolean, nullable=False),
    Column("finished", Boolean, nullable=False),
    Column("arrivals", Integer, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("has_root", Boolean, nullable=False),
    Column("has_readings", Boolean, nullable=False),
    Column("has_secrets", Boolean, nullable=False),
    Column("reply_end", BigInteger),
    Index("staged_traces_by_age", "updated_at"),
    partial_index("staged_traces_waiting", "updated_at", where="waiting"),
)

# A trace's rows, in order, make up one pack.
spans = Table(
    "staged_spans",
    metadata,
    Column("trace_id", Text, primary_key=True),
    Column("arrival", Integer, primary_key=True),
    # These two tell the next arrival what is new in it.
    Column("span_ids", Text, nullable=False),
    Column("digests", LargeBinary, nullable=False),
    Column("spans", LargeBinary, nullable=False),
    Column("texts", LargeBinary, nullable=False),
)

_NAMED, _OF_NAMED = in_list(traces.c.trace_id, "ids"), in_list(spans.c.trace_id, "ids")
_STATES = select(*traces.c[TraceState.__struct_fields__]).where(_NAMED)
_LOCK_STATES = _STATES.with_for_update()
_ROWS = select(spans.c.trace_id).where(_OF_NAMED).order_by(spans.c.trace_id, spans.c.arrival)
_INDEXES = _ROWS.add_columns(spans.c.span_ids, spans.c.digests)
_LINKS = _ROWS.add_columns(spans.c.spans)
_PACKS = _LINKS.add_columns(spans.c.texts)
_REMOVE_STATES = traces.delete().where(_NAMED)
_REMOVE_SPANS = spans.delete().where(_OF_NAMED)
_OLDEST_FINISHED = (
    select(*traces.c["trace_id", "updated_at"])
    .where(traces.c.finished, traces.c.updated_at <= bindparam("since"))
    .order_by(traces.c.updated_at)
    .limit(bindparam("most"))
    .with_for_update(skip_locked=True)
)


class PackIndex(NamedTuple):
    """What a stored pack holds."""

    span_ids: set[str]
    digests: bytearray


class Appended(NamedTuple):
    """A trace's new state, and the spans that make its last arrival, if it has new ones."""

    state: TraceState
    pack: SpanPack | None = None
    span_ids: Iterable[str] = ()


class StagedTrace(NamedTuple):
    trace_id: str
    parts: list[ParsedSpan]
    waiting: bool


def lock_states(connection: Connection, trace_ids: Collection[str]) -> dict[str, TraceState]:
    """The caller holds the traces' locks. This also keeps `remove_finished` from them."""
    rows = connection.execute(_LOCK_STATES, {"ids": trace_ids}).all() if trace_ids else ()
    return {row[0]: TraceState(*row) for row in rows}


def indexes(connection: Connection, trace_ids: Collection[str]) -> dict[str, PackIndex]:
    found = {key: PackIndex(set(), bytearray()) for key in trace_ids}
    rows = connection.execute(_INDEXES, {"ids": trace_ids}).all() if trace_ids else ()
    for key, span_ids, digests in rows:
        found[key].span_ids.update(span_ids.split())
        found[key].digests.extend(digests)
    return found


def packs(
    connection: Connection, trace_ids: Collection[str], with_values: bool = True
) -> dict[str, SpanPack]:
    found = {key: SpanPack([], []) for key in trace_ids}
    query = _PACKS if with_values else _LINKS
    for key, lines, *texts in connection.execute(query, {"ids": trace_ids}) if trace_ids else ():
        found[key].spans.extend(lines.split(b"\n"))
        if texts and texts[0]:
            found[key].values.extend(texts[0].split(b"\n"))
    return found


def load(
    connection: Connection, trace_ids: Collection[str], with_text: bool = True
) -> dict[str, StagedTrace]:
    rows = connection.execute(_STATES, {"ids": trace_ids}).all() if trace_ids else ()
    waiting = {row.trace_id: row.waiting for row in rows}
    read = unpack if with_text else links_in
    return {
        key: StagedTrace(key, read(pack), waiting[key])
        for key, pack in packs(connection, waiting, with_text).items()
    }


def existing(connection: Connection, trace_ids: Collection[str]) -> set[str]:
    return set(connection.scalars(select(traces.c.trace_id).where(_NAMED), {"ids": trace_ids}))


def write(connection: Connection, changes: Sequence[Appended]) -> None:
    """A trace whose new row is its first has no rows yet: `remove` any earlier version."""
    known = [state.trace_id for state, pack, _ in changes if state.arrivals > 1 or pack is None]
    if known:
        connection.execute(_REMOVE_STATES, {"ids": known})
    append(connection, traces, [asdict(each.state) for each in changes])
    rows = [
        {
            "trace_id": state.trace_id,
            "arrival": state.arrivals,
            "span_ids": " ".join(span_ids),
            "digests": digests_of(pack),
            "spans": b"\n".join(pack.spans),
            "texts": b"\n".join(pack.values),
        }
        for state, pack, span_ids in changes
        if pack
    ]
    append(connection, spans, rows)


def remove(connection: Connection, trace_ids: Collection[str]) -> int:
    """Gives how many there were."""
    count = connection.execute(_REMOVE_STATES, {"ids": trace_ids}).rowcount if trace_ids else 0
    if count:
        connection.execute(_REMOVE_SPANS, {"ids": trace_ids})
    return count


def remove_finished(connection: Connection, since: datetime, limit: int) -> datetime | None:
    """Remove, unread, the oldest that have been quiet since then and whose turns are all stored.

    If more may be left, gives the time that it got to.
    """
    rows = connection.execute(_OLDEST_FINISHED, {"since": since, "most": limit}).all()
    remove(connection, [trace_id for trace_id, _ in rows])
    return rows[-1].updated_at if len(rows) == limit else None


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
