"""The index of past runs, and the log by which each replica keeps its copy up to date."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Index,
    LargeBinary,
    Select,
    Table,
    Text,
    func,
    literal,
    or_,
    select,
    tuple_,
)

from sidecar.domain.past_run import IndexedRun, run_key
from sidecar.store.batches import append, in_list
from sidecar.store.tables import Serial, UtcTime, metadata

past_runs = Table(
    "past_runs",
    metadata,
    Column("key", Text, primary_key=True),
    Column("service", Text, nullable=False),
    Column("time", UtcTime, nullable=False),
    Column("received_at", UtcTime, nullable=False),
    Column("arrival", BigInteger, nullable=False),
    Column("run", LargeBinary, nullable=False),  # Hashes of users' words, as MessagePack.
    Index("past_runs_by_age", "received_at", "arrival", "key"),
    Index("past_runs_by_service", "service", "time"),
)

# A row for each transaction that stored answers or removed runs.
history_changes = Table(
    "history_changes",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("time", UtcTime, nullable=False),
    Column("writer", Text),  # The process that has the change in memory already, if any.
    Column("run_keys", Text, nullable=False),  # A JSON list.
    Column("answer_counts", Text, nullable=False),  # A JSON object, by service.
)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(IndexedRun).decode

_AGE = tuple(past_runs.c["received_at", "arrival", "key"])
_NAMED = in_list(past_runs.c.key, "keys")


class LoggedChange(NamedTuple):
    number: int
    writer: str | None
    run_keys: list[str]
    answer_counts: dict[str, int]


def add(connection: Connection, runs: Sequence[IndexedRun]) -> None:
    rows = [
        {
            "key": run.key,
            "service": run.service,
            "time": run.time,
            "received_at": run.received_at,
            "arrival": run.arrival,
            "run": _encode(run),
        }
        for run in runs
    ]
    append(connection, past_runs, rows)


def remove(connection: Connection, keys: Collection[str]) -> None:
    if keys:
        connection.execute(past_runs.delete().where(_NAMED), {"keys": keys})


def forget(connection: Connection, answer_ids: Collection[str], now: datetime) -> None:
    """Remove these answers' runs from the database, and from every replica's memory."""
    if keys := [run_key(answer_id) for answer_id in answer_ids]:
        remove(connection, keys)
        log(connection, keys, {}, now)


def get(connection: Connection, keys: Collection[str]) -> dict[str, IndexedRun]:
    rows = connection.scalars(select(past_runs.c.run).where(_NAMED), {"keys": keys}) if keys else ()
    return {run.key: run for run in map(_decode, rows)}


def page(connection: Connection, after: IndexedRun | None, limit: int) -> list[IndexedRun]:
    """In the order of their receipt."""
    query = select(past_runs.c.run).order_by(*_AGE).limit(limit)
    if after:
        edge = literal(after.received_at, UtcTime()), literal(after.arrival), literal(after.key)
        query = query.where(tuple_(*_AGE) > tuple_(*edge))
    return list(map(_decode, connection.scalars(query)))


def between(
    connection: Connection, service: str, since: datetime | None, until: datetime
) -> list[IndexedRun]:
    """By the time of the reply. Both ends count."""
    query = select(past_runs.c.run).where(past_runs.c.service == service, past_runs.c.time <= until)
    if since:
        query = query.where(past_runs.c.time >= since)
    return list(map(_decode, connection.scalars(query)))


def counts(connection: Connection) -> dict[str, int]:
    query = select(past_runs.c.service, func.count()).group_by(past_runs.c.service)
    return dict(connection.execute(query).all())


def remove_oldest(
    connection: Connection, limit: int, service: str | None = None, before: datetime | None = None
) -> int:
    """Each replica drops these from its memory by itself, so they are not logged."""
    oldest: Select[Any] = select(past_runs.c.key).order_by(*_AGE).limit(limit)
    if service is not None:
        oldest = oldest.where(past_runs.c.service == service)
    if before:
        oldest = oldest.where(past_runs.c.received_at < before)
    keys = connection.scalars(oldest.with_for_update(skip_locked=True)).all()
    remove(connection, keys)
    return len(keys)


def log(
    connection: Connection,
    keys: Collection[str],
    answer_counts: Mapping[str, int],
    now: datetime,
    writer: str | None = None,
) -> None:
    row = {
        "time": now,
        "writer": writer,
        "run_keys": msgspec.json.encode(list(keys)).decode(),
        "answer_counts": msgspec.json.encode(dict(answer_counts)).decode(),
    }
    connection.execute(history_changes.insert(), row)


def changes(
    connection: Connection, first: int, also: Collection[int], limit: int
) -> list[LoggedChange]:
    number = history_changes.c.number
    wanted = or_(number >= first, number.in_(also)) if also else number >= first
    rows = connection.execute(select(history_changes).where(wanted).order_by(number).limit(limit))
    decode = msgspec.json.decode
    return [
        LoggedChange(row.number, row.writer, decode(row.run_keys), decode(row.answer_counts))
        for row in rows
    ]


def newest_changes(connection: Connection, limit: int) -> list[int]:
    number = history_changes.c.number
    return list(connection.scalars(select(number).order_by(number.desc()).limit(limit)))


def shorten_log(connection: Connection, before: datetime) -> None:
    """Cuts its start, and never all of it, so that a reader can tell whether it missed a row."""
    number = history_changes.c.number
    last_old = connection.scalar(select(func.max(number)).where(history_changes.c.time < before))
    if last_old:
        connection.execute(history_changes.delete().where(number < last_old))
