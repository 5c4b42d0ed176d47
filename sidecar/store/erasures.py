"""What was erased, by the digests of its ids, and the queries that find what an id leads to."""

import hashlib
from collections.abc import Collection, Iterable
from datetime import datetime

from sqlalchemy import Column, Connection, Table, Text, exists, func, select

from sidecar.domain.erasure import Kind
from sidecar.store.answers import get_many
from sidecar.store.batches import in_list
from sidecar.store.database import insert
from sidecar.store.tables import UtcTime, aliases, answers, feedback, metadata

# Never deleted, since Kafka may be replayed at any time. A session id may itself name a person.
erasures = Table(
    "erasures",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("erased_at", UtcTime, nullable=False),
)

_ERASED = select(erasures.c.kind, erasures.c.digest).where(in_list(erasures.c.digest, "digests"))


def add(connection: Connection, ids: Iterable[tuple[Kind, str]], now: datetime) -> None:
    keys = sorted({(digest_of(name), kind) for kind, name in ids})
    if keys:
        rows = [{"digest": digest, "kind": kind, "erased_at": now} for digest, kind in keys]
        connection.execute(insert(connection, erasures).on_conflict_do_nothing(), rows)


def erased(connection: Connection, ids: Iterable[str | None]) -> set[tuple[Kind, str]]:
    """Those of these ids that were erased, each with what it named."""
    names = {digest_of(name): name for name in ids if name}
    rows = connection.execute(_ERASED, {"digests": names}) if names else ()
    return {(kind, names[digest]) for kind, digest in rows}


def has_any(connection: Connection) -> bool:
    return connection.scalar(select(erasures.c.kind).limit(1)) is not None


def answers_of(
    connection: Connection, key: str, values: Collection[str], limit: int | None = None
) -> set[str]:
    """The answers whose `id`, `trace_id` or `session_id` is one of these."""
    own = select(answers.c.id).where(in_list(answers.c[key], "values"))
    aliased = select(aliases.c.answer_id).where(
        aliases.c.kind == key,
        in_list(aliases.c.name, "values"),
        exists().where(answers.c.id == aliases.c.answer_id),
    )
    return set(connection.scalars(own.union_all(aliased).limit(limit), {"values": values}))


def stored_as(connection: Connection, key: str, values: Collection[str]) -> set[str]:
    """Those of the values that some answer has as this column."""
    own = select(answers.c[key]).where(in_list(answers.c[key], "values"))
    aliased = select(aliases.c.name).where(aliases.c.kind == key, in_list(aliases.c.name, "values"))
    return set(connection.scalars(own.union(aliased), {"values": values}))


def other_names(connection: Connection, answer_ids: Collection[str]) -> set[tuple[Kind, str]]:
    """The ids of these answers' twin traces, and of the answers that were merged into them."""
    query = select(aliases.c.kind, aliases.c.name).where(in_list(aliases.c.answer_id, "ids"))
    query = query.where(aliases.c.kind.in_(("id", "trace_id")))
    rows = connection.execute(query, {"ids": answer_ids})
    return {("trace" if kind == "trace_id" else "answer", name) for kind, name in rows}


def own_names(connection: Connection, answer_ids: Collection[str]) -> set[tuple[Kind, str]]:
    """A record's trace id is only a link, which other people's records may share."""
    kinds: tuple[Kind, ...] = ("answer", "response", "trace")
    return {
        (kind, name)
        for turn in (scored.turn for scored in get_many(connection, answer_ids, "facts"))
        for kind, name in zip(kinds, (turn.id, turn.response_id, turn.trace_id), strict=True)
        if name and not (turn.is_record and kind == "trace")
    }


def count_labels(connection: Connection, answer_ids: Collection[str]) -> int:
    query = select(func.count()).where(in_list(feedback.c.answer_id, "ids"))
    return connection.scalar(query, {"ids": answer_ids}) or 0


def waiting_labels(connection: Connection, targets: Collection[str]) -> list[str]:
    """The target of each label that waits for one of these."""
    waiting = feedback.c.answer_id.is_(None), in_list(feedback.c.target, "ids")
    return list(connection.scalars(select(feedback.c.target).where(*waiting), {"ids": targets}))


def digest_of(name: str) -> str:
    return hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
