"""Finds text by when it was received, wherever it is kept."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Index, Table, Text, select

from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, answer_texts, dead_letters, feedback, metadata
from sidecar.store.traces import traces

# Answers whose text had waited in staged spans, and so is older than they are.
early_text = Table(
    "early_text",
    metadata,
    Column("answer_id", Text, primary_key=True),
    Column("received_at", UtcTime, nullable=False),
    Index("early_text_by_age", "received_at"),
)


class Receipts(NamedTuple):
    """The times after one, up to and including another."""

    after: datetime | None
    until: datetime

    def of(self, table: Table) -> list[ColumnElement[bool]]:
        time = table.c.received_at
        return [time <= self.until, *([time > self.after] if self.after else [])]


def add_early(connection: Connection, times: Mapping[str, datetime]) -> None:
    if rows := [{"answer_id": key, "received_at": time} for key, time in times.items()]:
        connection.execute(insert(connection, early_text).on_conflict_do_nothing(), rows)


def early_before(connection: Connection, before: datetime, limit: int) -> Sequence[str]:
    query = select(early_text.c.answer_id).where(early_text.c.received_at < before)
    return connection.scalars(query.limit(limit)).all()


def forget_early(connection: Connection, ids: Collection[str]) -> None:
    named = early_text.delete().where(in_list(early_text.c.answer_id, "ids"))
    connection.execute(named, {"ids": ids})


def staged_before(connection: Connection, before: datetime, limit: int) -> Sequence[str]:
    query = select(traces.c.trace_id).where(traces.c.received_at < before)
    return connection.scalars(query.limit(limit)).all()


def next_period(
    connection: Connection, after: datetime | None, until: datetime, rows: int, letters: int
) -> Receipts:
    """As much of that time as holds about so many answers, labels and dead letters."""
    period = Receipts(after, until)
    for table, most in ((answer_texts, rows), (dead_letters, letters), (feedback, rows)):
        times = select(table.c.received_at).where(*period.of(table)).order_by(table.c.received_at)
        period = Receipts(after, connection.scalar(times.offset(most).limit(1)) or period.until)
    return period


def answers_in(connection: Connection, period: Receipts) -> Sequence[str]:
    return connection.scalars(
        select(answer_texts.c.answer_id).where(*period.of(answer_texts))
    ).all()


def dead_letters_in(connection: Connection, period: Receipts) -> Sequence[str]:
    return connection.scalars(select(dead_letters.c.id).where(*period.of(dead_letters))).all()


def labels_in(connection: Connection, period: Receipts) -> list[tuple[int, list[str | None]]]:
    """Each row's number, with its comment and its true label."""
    query = select(*feedback.c["number", "comment", "true_label"]).where(*period.of(feedback))
    return [(number, words) for number, *words in connection.execute(query)]


def reword_label(
    connection: Connection, number: int, comment: str | None, true_label: str | None
) -> None:
    named = feedback.update().where(feedback.c.number == number)
    connection.execute(named.values(comment=comment, true_label=true_label))
