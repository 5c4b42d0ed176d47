"""Counts of the flagged answers that are too late for a notification each."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Column, Connection, Integer, Table, Text, case, func, select

from sidecar.domain.answer import Group, StoredAnswer
from sidecar.domain.notice import Channel, LateAnswers
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, answers, metadata

# One row for each channel and service, however long nobody delivers.
late_notices = Table(
    "late_notices",
    metadata,
    Column("channel", Text, primary_key=True),
    Column("service", Text, primary_key=True),
    Column("answers", Integer, nullable=False),
    Column("since", UtcTime, nullable=False),  # The times of the first and the last answer.
    Column("until", UtcTime, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Column("updated_at", UtcTime, nullable=False),
)
_c = late_notices.c


def add(
    connection: Connection, channel: Channel, flagged: Sequence[StoredAnswer], now: datetime
) -> None:
    if not flagged:
        return
    times = defaultdict(list)
    for scored in flagged:
        times[scored.turn.service].append(scored.time)
    statement = insert(connection, late_notices)
    new = statement.excluded
    merged = {
        "answers": _c.answers + new.answers,
        "since": case((new.since < _c.since, new.since), else_=_c.since),
        "until": case((new.until > _c.until, new.until), else_=_c.until),
        "updated_at": new.updated_at,
    }
    upsert = statement.on_conflict_do_update(index_elements=["channel", "service"], set_=merged)
    # In one order, so that two replicas cannot deadlock.
    for service, found in sorted(times.items()):
        span = {"since": min(found), "until": max(found), "created_at": now, "updated_at": now}
        key = {"channel": channel, "service": service}
        connection.execute(upsert, key | span | {"answers": len(found)})


def is_due(
    connection: Connection, channel: Channel, quiet_since: datetime, waiting_since: datetime
) -> bool:
    """Whether the counts have stopped growing, or have waited long enough all the same."""
    query = select(func.max(_c.updated_at), func.min(_c.created_at)).where(_c.channel == channel)
    last, first = connection.execute(query).one()
    return last is not None and (last <= quiet_since or first <= waiting_since)


def read(connection: Connection, channel: Channel) -> LateAnswers | None:
    rows = connection.execute(select(late_notices).where(_c.channel == channel)).all()
    if not rows:
        return None
    services = {row.service: row.answers for row in rows}
    since, until = min(row.since for row in rows), max(row.until for row in rows)
    return LateAnswers(sum(services.values()), services, since, until)


def remove(connection: Connection, channel: Channel, told: LateAnswers, now: datetime) -> None:
    """What was counted while the summary was on its way stays for the next one."""
    for service, count in sorted(told.services.items()):
        row = (_c.channel == channel) & (_c.service == service)
        less = late_notices.update().where(row).values(answers=_c.answers - count, created_at=now)
        connection.execute(less)
        connection.execute(late_notices.delete().where(row, _c.answers <= 0))


def last_receipt(connection: Connection, group: Group, before: datetime) -> datetime | None:
    """When an answer of this service and model last came, up to a time."""
    query = select(func.max(answers.c.received_at)).where(
        answers.c.service == group[0], answers.c.model == group[1], answers.c.received_at <= before
    )
    last: datetime | None = connection.scalar(query)
    return last
