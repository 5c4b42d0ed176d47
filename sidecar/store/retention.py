"""Finds answers that are due, and deletes answers with all that hangs on them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Column, ColumnElement, Connection, Table, Text, func, select

from sidecar.domain.answer import Group
from sidecar.domain.erasure import of_kind
from sidecar.store import erasures, groups, subjects, texts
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
from sidecar.store.written_back import written_back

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


class AgedAnswer(NamedTuple):
    """As much of an answer as retention needs, all from its columns."""

    id: str
    trace_id: str | None
    service: str
    model: str
    received_at: datetime
    label: bool | None
    settle_by: datetime | None
    predicted_class: str | None

    @property
    def group(self) -> Group:
        return self.service, self.model


_AGED = select(*answers.c[AgedAnswer._fields])
_NAMED = in_list(answers.c.id, "ids")


def lock(connection: Connection, ids: Collection[str]) -> list[AgedAnswer]:
    query = _AGED.where(_NAMED).order_by(answers.c.id).with_for_update()
    return list(map(AgedAnswer._make, connection.execute(query, {"ids": ids}).all()))


def lock_oldest(
    connection: Connection, labelled: bool, before: datetime, limit: int
) -> list[AgedAnswer]:
    """Of those received before a time. One that is in use is left for the next look."""
    query = _AGED.where(_with_label(labelled), answers.c.received_at < before)
    query = query.order_by(answers.c.received_at).limit(limit).with_for_update(skip_locked=True)
    return list(map(AgedAnswer._make, connection.execute(query).all()))


def first_receipt(connection: Connection) -> datetime | None:
    first = select(func.min(answers.c.received_at))
    times = (connection.scalar(first.where(_with_label(each))) for each in (False, True))
    return min(filter(None, times), default=None)


def traces_of(connection: Connection, ids: Collection[str]) -> set[str]:
    """Their own, and those that repeat them."""
    own = connection.scalars(select(answers.c.trace_id).where(_NAMED), {"ids": ids}).all()
    return {*filter(None, own), *of_kind(erasures.other_names(connection, ids), "trace")}


def forget_classes(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(
            answers.update().where(_NAMED).values(predicted_class=None), {"ids": ids}
        )


def delete(
    connection: Connection,
    locked: Sequence[tuple[str, str | None]],
    refit: Sequence[groups.InGroup],
) -> int:
    """Takes ids, each with its trace id, and gives the number of labels that went too.

    The groups of `refit` are calibrated anew.
    """
    if not locked:
        return 0
    keys = {"ids": [answer_id for answer_id, _ in locked]}
    twins = of_kind(erasures.other_names(connection, keys["ids"]), "trace")
    of_reviewers = leases, skips, actions
    of_work = jobs, second_looks, outbox, written_back
    for table in (*of_work, aliases, sent_signals, early_text, *of_reviewers):
        connection.execute(table.delete().where(in_list(table.c.answer_id, "ids")), keys)
    labels = connection.execute(feedback.delete().where(in_list(feedback.c.answer_id, "ids")), keys)
    connection.execute(answers.delete().where(_NAMED), keys)
    texts.remove(connection, keys["ids"])
    trace_ids = {trace_id for _, trace_id in locked if trace_id}
    subjects.release(connection, {*keys["ids"], *trace_ids, *twins})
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


def _with_label(labelled: bool) -> ColumnElement[bool]:
    return answers.c.label.is_not(None) if labelled else answers.c.label.is_(None)
