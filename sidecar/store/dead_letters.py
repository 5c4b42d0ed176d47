"""Input that could not be used, kept whole with its reason."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, func, literal, null, select, tuple_

from sidecar.domain.ids import digest
from sidecar.parsing.json_values import clean_text
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, dead_letters

# What a topic holds; or `staged`, the parts of a trace as they were kept.
Kind = Literal["traces", "logs", "feedback", "staged"]

_LONGEST_REASON = 2000


class DeadLetter(Struct, frozen=True):
    """`payload` is the message as it came. With `altered`, it is empty or a whole Kafka batch."""

    reason: str
    payload: bytes
    received_at: datetime
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    kind: Kind = "staged"
    sent_at: datetime | None = None
    altered: str | None = None


class ListedDeadLetter(Struct, frozen=True):
    """A dead letter. `payload` is in base64, and `size` counts its bytes."""

    id: str
    received_at: datetime
    kind: Kind
    topic: str | None
    partition: int | None
    offset: int | None
    reason: str
    altered: str | None
    size: int
    payload: bytes | None
    cursor: str = ""


def add(connection: Connection, letter: DeadLetter, original: bytes | None = None) -> bool:
    """Keep a letter, and say whether it is new. The same bytes on one topic are kept once.

    `original` is the message as it came, when the payload is not.
    """
    row = asdict(letter) | {
        "id": digest(letter.topic, hashlib.sha256(original or letter.payload).hexdigest()),
        "reason": clean_text(letter.reason[:_LONGEST_REASON]),
    }
    statement = insert(connection, dead_letters).on_conflict_do_nothing()
    return connection.scalar(statement.returning(dead_letters.c.id), row) is not None


def get(connection: Connection, letter_id: str) -> DeadLetter | None:
    query = select(*dead_letters.c[DeadLetter.__struct_fields__])
    row = connection.execute(query.where(dead_letters.c.id == letter_id)).first()
    return DeadLetter(*row) if row else None


def restate(connection: Connection, letter_id: str, reason: str) -> None:
    named = dead_letters.update().where(dead_letters.c.id == letter_id)
    connection.execute(named.values(reason=clean_text(reason[:_LONGEST_REASON])))


def rewrite(connection: Connection, letter_id: str, letter: DeadLetter) -> None:
    named = dead_letters.update().where(dead_letters.c.id == letter_id)
    connection.execute(named.values(asdict(letter)))


def with_payloads(connection: Connection, after: str, limit: int) -> Sequence[str]:
    """The next ids of letters that still have their payloads."""
    c = dead_letters.c
    query = select(c.id).where(c.id > after, func.length(c.payload) > 0).order_by(c.id)
    return connection.scalars(query.limit(limit)).all()


def remove(connection: Connection, letter_id: str) -> bool:
    named = dead_letters.delete().where(dead_letters.c.id == letter_id)
    return connection.execute(named).rowcount > 0


def last_received(connection: Connection) -> datetime | None:
    last: datetime | None = connection.scalar(select(func.max(dead_letters.c.received_at)))
    return last


def newest(
    connection: Connection,
    limit: int,
    before: tuple[datetime, str] | None = None,
    topic: str | None = None,
    with_payloads: bool = False,
) -> Sequence[ListedDeadLetter]:
    c = dead_letters.c
    query = select(
        *c["id", "received_at", "kind", "topic", "partition", "offset", "reason", "altered"],
        func.length(c.payload),
        c.payload if with_payloads else null(),
    )
    if topic is not None:
        query = query.where(c.topic == topic)
    if before:
        edge = tuple_(literal(before[0], UtcTime()), literal(before[1]))
        query = query.where(tuple_(c.received_at, c.id) < edge)
    rows = connection.execute(query.order_by(c.received_at.desc(), c.id.desc()).limit(limit))
    return [ListedDeadLetter(*row) for row in rows]
