"""Notifications and scores that wait, and the state of each channel. No user's text is here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from uuid import uuid4

import msgspec
from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Index,
    Integer,
    Table,
    Text,
    and_,
    func,
    or_,
    select,
)

from sidecar.domain.job import Backlog
from sidecar.domain.notice import Channel, LateAnswers, Notice
from sidecar.store.batches import append
from sidecar.store.database import insert
from sidecar.store.tables import Serial, UtcTime, metadata

# A channel that is left untried for this long has been taken out of the settings.
_RETIRED_AFTER = timedelta(hours=1)

outbox = Table(
    "outbox",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("channel", Text, nullable=False),
    Column("answer_id", Text, nullable=False),
    Column("service", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),  # For scores, when they are next due.
    Column("notice", Text, nullable=False),  # For scores, only how often they were tried.
    Column("token", Text),  # Of the turn that last picked it up.
    Index("outbox_by_channel", "channel", "number"),
)

channels = Table(
    "outbox_channels",
    metadata,
    Column("name", Text, primary_key=True),
    Column("token", Text),
    # The end of a lease, of the wait before a retry, or of a window that is used up.
    Column("free_at", UtcTime, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("window_end", UtcTime, nullable=False),
    Column("sent", Integer, nullable=False),
)


class ChannelState(Struct, frozen=True):
    """A channel's failures in a row, and the messages sent in its latest window."""

    failures: int
    window_end: datetime
    sent: int


class ChannelLease(Struct, frozen=True):
    """One replica's sole right to deliver on a channel, until its lease ends."""

    channel: Channel
    token: str
    pace: ChannelState


class Delivery(Struct, frozen=True):
    """The notifications of one delivery: in full, or only counted by service."""

    last_number: int = 0
    notices: Sequence[Notice] = ()
    counts: Counter[str] | None = None
    late: LateAnswers | None = None  # From `late_notices`, which have no rows here.
    overdue_since: datetime | None = None  # Set when those that are counted have waited too long.

    @property
    def size(self) -> int:
        late = self.late.count if self.late else 0
        return Counter(self.counts).total() + late or len(self.notices)


class WaitingIds(Struct, frozen=True):
    """The answers of one delivery of scores, each with the number of its earlier tries."""

    numbers: list[int]
    tries: dict[str, int]


def serve(connection: Connection, channel: Channel, now: datetime) -> None:
    """Say that a process delivers on a channel, so that every replica writes to it."""
    fresh = {"name": channel, "free_at": now} | asdict(ChannelState(0, now, 0))
    connection.execute(insert(connection, channels).on_conflict_do_nothing(), fresh)


def known(connection: Connection) -> set[Channel]:
    """Every channel that a process has ever delivered on."""
    return set(connection.scalars(select(channels.c.name)))


def served(connection: Connection, now: datetime) -> set[Channel]:
    """All channels but those whose notifications no process has lately tried to deliver."""
    since = now - _RETIRED_AFTER
    waiting = select(outbox.c.created_at).where(outbox.c.channel == channels.c.name)
    oldest = waiting.order_by(outbox.c.number).limit(1).scalar_subquery()
    in_use = or_(channels.c.free_at > since, oldest.is_(None), oldest > since)
    return set(connection.scalars(select(channels.c.name).where(in_use)))


def add(
    connection: Connection, notices: Sequence[Notice], to: Collection[Channel], now: datetime
) -> None:
    rows = [
        {
            "answer_id": notice.id,
            "service": notice.service,
            "created_at": now,
            "notice": msgspec.json.encode(notice).decode(),
        }
        for notice in notices
    ]
    append(connection, outbox, [row | {"channel": c} for c in to for row in rows])


def backlog(connection: Connection, channel: Channel) -> Backlog:
    query = select(func.count(), func.min(outbox.c.created_at)).where(outbox.c.channel == channel)
    return Backlog(*connection.execute(query).one())


def is_due(connection: Connection, channel: Channel, now: datetime) -> bool:
    waiting = select(outbox.c.number).where(outbox.c.channel == channel).exists()
    return (
        connection.scalar(select(channels.c.name).where(_free(channel, now), waiting)) is not None
    )


def is_free(connection: Connection, channel: Channel, now: datetime) -> bool:
    return connection.scalar(select(channels.c.name).where(_free(channel, now))) is not None


def begin(
    connection: Connection, channel: Channel, now: datetime, until: datetime
) -> ChannelLease | None:
    token = uuid4().hex
    claim = channels.update().where(_free(channel, now)).values(token=token, free_at=until)
    row = connection.execute(claim.returning(*channels.c[ChannelState.__struct_fields__])).first()
    return ChannelLease(channel, token, ChannelState(*row)) if row else None


def end(connection: Connection, shift: ChannelLease, pace: ChannelState, free_at: datetime) -> bool:
    """False, and it does nothing, when the lease has passed to another replica."""
    held = channels.update().where(
        channels.c.name == shift.channel, channels.c.token == shift.token
    )
    return connection.execute(held.values(token=None, free_at=free_at, **asdict(pace))).rowcount > 0


def pick_oldest(connection: Connection, shift: ChannelLease, limit: int) -> Delivery:
    query = select(outbox.c.number, outbox.c.notice).where(outbox.c.channel == shift.channel)
    rows = connection.execute(query.order_by(outbox.c.number).limit(limit)).all()
    numbers = [row.number for row in rows]
    connection.execute(
        outbox.update().where(outbox.c.number.in_(numbers)).values(token=shift.token)
    )
    notices = [msgspec.json.decode(row.notice, type=Notice) for row in rows]
    return Delivery(max(numbers, default=0), notices)


def pick_all(connection: Connection, shift: ChannelLease) -> Delivery:
    """Rows are marked first, so that one that commits meanwhile is neither counted nor removed."""
    waiting = outbox.c.channel == shift.channel
    connection.execute(outbox.update().where(waiting).values(token=shift.token))
    query = select(outbox.c.service, func.count(), func.max(outbox.c.number))
    marked = query.where(waiting, outbox.c.token == shift.token).group_by(outbox.c.service)
    rows = connection.execute(marked).all()
    counts = Counter({service: count for service, count, _ in rows})
    return Delivery(max((last for *_, last in rows), default=0), counts=counts)


def remove(connection: Connection, shift: ChannelLease, parcel: Delivery) -> None:
    picked = and_(outbox.c.number <= parcel.last_number, outbox.c.token == shift.token)
    connection.execute(outbox.delete().where(outbox.c.channel == shift.channel, picked))


def add_ids(
    connection: Connection, channel: Channel, tries: Mapping[str, int], due: datetime
) -> None:
    shared = {"channel": channel, "service": "", "created_at": due}
    rows = [shared | {"answer_id": key, "notice": str(count)} for key, count in tries.items()]
    append(connection, outbox, rows)


def has_due_ids(connection: Connection, channel: Channel, now: datetime) -> bool:
    due = select(outbox.c.number).where(outbox.c.channel == channel, outbox.c.created_at <= now)
    free = select(channels.c.name).where(_free(channel, now), due.exists())
    return connection.scalar(free) is not None


def pick_ids(connection: Connection, shift: ChannelLease, now: datetime, limit: int) -> WaitingIds:
    query = select(outbox.c.number, outbox.c.answer_id, outbox.c.notice)
    due = query.where(outbox.c.channel == shift.channel, outbox.c.created_at <= now)
    rows = connection.execute(due.order_by(outbox.c.number).limit(limit)).all()
    numbers = [row.number for row in rows]
    connection.execute(
        outbox.update().where(outbox.c.number.in_(numbers)).values(token=shift.token)
    )
    return WaitingIds(numbers, {row.answer_id: int(row.notice) for row in rows})


def remove_ids(connection: Connection, shift: ChannelLease, picked: WaitingIds) -> set[str]:
    """Gives the answers whose rows were still there, and still this lease's."""
    ours = outbox.delete().where(outbox.c.number.in_(picked.numbers), outbox.c.token == shift.token)
    return set(connection.scalars(ours.returning(outbox.c.answer_id)))


def _free(channel: Channel, now: datetime) -> ColumnElement[bool]:
    return and_(channels.c.name == channel, channels.c.free_at <= now)
