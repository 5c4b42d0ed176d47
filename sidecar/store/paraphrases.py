"""Checked variants of questions, so that a question asked again is not paraphrased again."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

import msgspec
from sqlalchemy import Column, Connection, Index, Table, Text, delete, select

from sidecar.store import texts
from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.jobs import jobs
from sidecar.store.tables import UtcTime, metadata

paraphrases = Table(
    "paraphrases",
    metadata,
    Column("key", Text, primary_key=True),  # Digests, as QUESTION:HOW_THEY_WERE_MADE.
    Column("question", Text, nullable=False, index=True),  # The first of those.
    Column("variants", Text, nullable=False),
    Column("created_at", UtcTime, nullable=False),
    Index("paraphrases_by_age", "created_at"),
)


def question_of(key: str) -> str:
    return key.partition(":")[0]


def load(connection: Connection, keys: Collection[str]) -> dict[str, tuple[str, ...]]:
    rows = connection.execute(select(paraphrases).where(paraphrases.c.key.in_(keys)))
    return {row.key: msgspec.json.decode(row.variants, type=tuple[str, ...]) for row in rows}


def save(connection: Connection, variants: Mapping[str, Sequence[str]], now: datetime) -> None:
    rows = [
        {
            "key": key,
            "question": question_of(key),
            "variants": msgspec.json.encode(variants[key]).decode(),
            "created_at": now,
        }
        for key in sorted(variants)
    ]
    if rows:
        connection.execute(insert(connection, paraphrases).on_conflict_do_nothing(), rows)


def forget(connection: Connection, before: datetime, limit: int) -> int:
    old = select(paraphrases.c.key).where(paraphrases.c.created_at < before).limit(limit)
    chosen = paraphrases.c.key.in_(old.with_for_update(skip_locked=True))
    return connection.execute(delete(paraphrases).where(chosen)).rowcount


def forget_questions(connection: Connection, digests: Collection[str]) -> None:
    named = delete(paraphrases).where(in_list(paraphrases.c.question, "digests"))
    connection.execute(named, {"digests": digests})


def leased_questions(connection: Connection) -> Sequence[str]:
    """The questions of the answers whose jobs are with a worker."""
    leased = select(jobs.c.answer_id).where(jobs.c.token.is_not(None))
    return texts.questions(connection, connection.scalars(leased).all())


def has_any(connection: Connection) -> bool:
    return connection.scalar(select(paraphrases.c.key).limit(1)) is not None
