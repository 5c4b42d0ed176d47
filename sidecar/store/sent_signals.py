"""A team's own signals that came apart from their answers, and the names that each service uses."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Connection,
    Double,
    Row,
    Table,
    Text,
    bindparam,
    func,
    select,
)

from sidecar.domain.feedback import AnswerAddress, SentSignals
from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.tables import Serial, UtcTime, metadata, partial_index

# One row for each value. The answer holds the values too; a row that has found its answer stays
# so that an older value, delivered again, cannot replace it.
sent_signals = Table(
    "sent_signals",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("answer_id", Text),  # Null while it waits for its answer.
    Column("target_kind", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("span_id", Text),
    Column("name", Text, nullable=False),
    Column("value", Double, nullable=False),
    Column("given_at", UtcTime, nullable=False),
    Column("position", BigInteger, nullable=False),
    Column("received_at", UtcTime, nullable=False),
    partial_index("sent_signals_by_answer", "answer_id", where="answer_id IS NOT NULL"),
    partial_index("sent_signals_waiting", "target", where="answer_id IS NULL"),
)

signal_names = Table(
    "signal_names",
    metadata,
    Column("service", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("used_at", UtcTime, nullable=False),
)

_WAITING = sent_signals.c.answer_id.is_(None)
_FOR_TARGETS = in_list(sent_signals.c.target, "targets")
_OF_ANSWERS = in_list(sent_signals.c.answer_id, "ids")
_WAITING_FOR = select(sent_signals).where(_WAITING, _FOR_TARGETS)


def add(
    connection: Connection, sent: Iterable[tuple[str | None, SentSignals]], now: datetime
) -> None:
    """Each comes with its answer's id, or with None when it has to wait."""
    rows = [
        each.address._asdict()
        | {"answer_id": answer_id, "name": name, "value": value, "received_at": now}
        | {"given_at": each.given_at, "position": each.position}
        for answer_id, each in sent
        for name, value in each.values.items()
    ]
    if rows:
        connection.execute(sent_signals.insert(), rows)


def remove(connection: Connection, numbers: Collection[int]) -> None:
    if numbers:
        named = sent_signals.delete().where(sent_signals.c.number == bindparam("row"))
        connection.execute(named, [{"row": number} for number in numbers])


def waiting(connection: Connection, targets: Collection[str]) -> dict[int, SentSignals]:
    """The values that wait for any of these ids, by row number."""
    rows = connection.execute(_WAITING_FOR, {"targets": targets}) if targets else ()
    return {row.number: _sent(row) for row in rows}


def applied(
    connection: Connection, answer_ids: Collection[str]
) -> list[tuple[int, str, SentSignals]]:
    """The values that these answers were sent, each with its row number and its answer."""
    query = select(sent_signals).where(_OF_ANSWERS)
    rows = connection.execute(query, {"ids": answer_ids}) if answer_ids else ()
    return [(row.number, row.answer_id, _sent(row)) for row in rows]


def count_waiting(connection: Connection) -> int:
    return connection.scalar(select(func.count()).select_from(sent_signals).where(_WAITING)) or 0


def drop_waiting(connection: Connection, targets: Collection[str]) -> int:
    dropped = sent_signals.delete().where(_WAITING, _FOR_TARGETS)
    return connection.execute(dropped, {"targets": targets}).rowcount


def expire_waiting(connection: Connection, before: datetime) -> int:
    old = sent_signals.delete().where(_WAITING, sent_signals.c.received_at < before)
    return connection.execute(old).rowcount


def names_of(connection: Connection, service: str) -> dict[str, datetime]:
    query = select(*signal_names.c["name", "used_at"]).where(signal_names.c.service == service)
    return {row.name: row.used_at for row in connection.execute(query)}


def use_names(connection: Connection, service: str, names: Iterable[str], now: datetime) -> None:
    statement = insert(connection, signal_names).on_conflict_do_update(
        index_elements=["service", "name"], set_={"used_at": now}
    )
    rows = [{"service": service, "name": name, "used_at": now} for name in sorted(names)]
    connection.execute(statement, rows)


def expire_names(connection: Connection, before: datetime) -> None:
    connection.execute(signal_names.delete().where(signal_names.c.used_at < before))


def _sent(row: Row[*tuple[Any, ...]]) -> SentSignals:
    address = AnswerAddress(row.target_kind, row.target, row.span_id)
    return SentSignals(address, {row.name: row.value}, row.given_at, row.position)
