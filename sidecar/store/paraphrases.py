"""Checked variants of questions, so that a question asked again is not paraphrased again."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Column, Connection, Index, Table, Text, delete, select

from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, metadata

paraphrases = Table(
    "paraphrases",
    metadata,
    Column("key", Text, primary_key=True),  # A digest of the question and of how they were made.
    Column("variants", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Index("paraphrases_by_age", "created_at"),
)


def load(connection: Connection, keys: Collection[str]) -> dict[str, tuple[str, ...]]:
    rows = connection.execute(select(paraphrases).where(paraphrases.c.key.in_(keys)))
    return {row.key: msgspec.json.decode(row.variants, type=tuple[str, ...]) for row in rows}


def save(connection: Connection, variants: Mapping[str, Sequence[str]], now: datetime) -> None:
    rows = [
        {"key": key, "variants": msgspec.json.encode(variants[key]).decode(), "created_at": now}
        for key in sorted(variants)
    ]
    if rows:
        connection.execute(insert(connection, paraphrases).on_conflict_do_nothing(), rows)


def forget(connection: Connection, before: datetime, limit: int) -> int:
    old = select(paraphrases.c.key).where(paraphrases.c.created_at < before).limit(limit)
    chosen = paraphrases.c.key.in_(old.with_for_update(skip_locked=True))
    return connection.execute(delete(paraphrases).where(chosen)).rowcount
