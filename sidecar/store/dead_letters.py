"""Input that could not be used, kept whole with its reason."""

import hashlib
from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, func, select

from sidecar.domain.values import clean_text, digest
from sidecar.store.database import insert
from sidecar.store.tables import dead_letters


class DeadLetter(Struct, frozen=True):
    """`payload` is the message as it came; JSON shows it in base64."""

    reason: str
    payload: bytes
    received_at: datetime
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None


def add(connection: Connection, letter: DeadLetter) -> bool:
    """Keep a letter, and say whether it is new. The same bytes on one topic are kept once."""
    row = asdict(letter) | {
        "id": digest(letter.topic, hashlib.sha256(letter.payload).hexdigest()),
        "reason": clean_text(letter.reason[:2000]),
    }
    statement = insert(connection, dead_letters).on_conflict_do_nothing()
    return connection.scalar(statement.returning(dead_letters.c.id), row) is not None


def last_received(connection: Connection) -> datetime | None:
    last: datetime | None = connection.scalar(select(func.max(dead_letters.c.received_at)))
    return last


def newest(connection: Connection, limit: int) -> Sequence[DeadLetter]:
    query = select(*(dead_letters.c[name] for name in DeadLetter.__struct_fields__))
    rows = connection.execute(query.order_by(dead_letters.c.received_at.desc()).limit(limit))
    return [DeadLetter(*row) for row in rows]
