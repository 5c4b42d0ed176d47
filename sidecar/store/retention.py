"""Finds answers that are due, and deletes answers with all that hangs on them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.erasure import of_kind
from sidecar.store import erasures, groups, subjects
from sidecar.store.batches import in_list
from sidecar.store.conversation_rechecks import second_looks
from sidecar.store.database import insert
from sidecar.store.jobs import jobs
from sidecar.store.outbox import outbox
from sidecar.store.receipts import early_text
from sidecar.store.review_actions import actions
from sidecar.store.review_queue import leases, skips
from sidecar.store.sent_signals import sent_signals
from sidecar.store.tables import UtcTime, aliases, answers, dead_letters, feedback, metadata

# What an answer is still kept for. It passes through these in order.
Holds = Literal["text", "scores", "label"]
# `deleted`: the last receipt of an answer that was deleted for its age.
# `forgotten`: the same among those of which calibration keeps nothing.
# `unredacted`: the last time at which credentials may have been stored.
# `redacted`: the receipt up to which they have since been taken out.
Mark = Literal["deleted", "forgotten", "unredacted", "redacted"]

marks = Table(
    "retention_marks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("time", UtcTime, nullable=False),
)


def due(
    connection: Connection, holds: Holds, before: datetime, limit: int, only_settled: bool = False
) -> dict[str, str | None]:
    """The oldest answers that were received before a time, each with its trace id."""
    query = select(answers.c.id, answers.c.trace_id)
    query = query.where(answers.c.holds == holds, answers.c.received_at < before)
    if only_settled:
        query = query.where(answers.c.settled)
    rows = connection.execute(query.order_by(answers.c.received_at).limit(limit))
    return {row.id: row.trace_id for row in rows}


def advance(connection: Connection, ids: Collection[str], to: Holds) -> None:
    if ids:
        named = answers.update().where(in_list(answers.c.id, "ids"))
        connection.execute(named.values(holds=to), {"ids": ids})


def release(connection: Connection, ids: Collection[str]) -> None:
    """An answer that was kept for its label is due again when that is withdrawn."""
    if ids:
        held = answers.update().where(in_list(answers.c.id, "ids"), answers.c.holds == "label")
        connection.execute(held.values(holds="scores"), {"ids": ids})


def delete(
    connection: Connection, locked: Sequence[StoredAnswer], refit: Sequence[StoredAnswer]
) -> int:
    """Gives the number of labels that went too. The groups of `refit` are calibrated anew."""
    if not locked:
        return 0
    keys = {"ids": [scored.id for scored in locked]}
    twins = of_kind(erasures.other_names(connection, keys["ids"]), "trace")
    of_reviewers = leases, skips, actions
    for table in (jobs, second_looks, outbox, aliases, sent_signals, early_text, *of_reviewers):
        connection.execute(table.delete().where(in_list(table.c.answer_id, "ids")), keys)
    labels = connection.execute(feedback.delete().where(in_list(feedback.c.answer_id, "ids")), keys)
    connection.execute(answers.delete().where(in_list(answers.c.id, "ids")), keys)
    trace_ids = {scored.turn.trace_id for scored in locked if scored.turn.trace_id}
    subjects.forget_unused(connection, {*keys["ids"], *trace_ids, *twins})
    groups.touch(connection, refit)
    # The log names answers. Without it, calibration reads the group's labels again.
    log = groups.label_changes
    for service, model in sorted({each.group for each in refit}):
        connection.execute(log.delete().where(log.c.service == service, log.c.model == model))
    return labels.rowcount


def delete_dead_letters(connection: Connection, before: datetime, limit: int) -> int:
    old = select(dead_letters.c.id).where(dead_letters.c.received_at < before).limit(limit)
    return connection.execute(dead_letters.delete().where(dead_letters.c.id.in_(old))).rowcount


def mark(connection: Connection, name: Mark) -> datetime | None:
    time: datetime | None = connection.scalar(select(marks.c.time).where(marks.c.name == name))
    return time


def raise_mark(connection: Connection, name: Mark, time: datetime) -> None:
    statement = insert(connection, marks).values(name=name, time=time)
    connection.execute(
        statement.on_conflict_do_update(
            index_elements=["name"], set_={"time": time}, where=marks.c.time < time
        )
    )
