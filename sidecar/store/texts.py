"""Adds and removes the rows that hold answers' text. Their callers have locked the answers."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, exists, func, select

from sidecar.store import shared_texts
from sidecar.store.batches import append, in_list
from sidecar.store.tables import CHAINS, answer_texts, answers

_C = answer_texts.c
_NAMED = in_list(_C.answer_id, "ids")
_REMOVE = answer_texts.delete().where(_NAMED).returning(*_C[CHAINS])
_NO_CHAINS = dict.fromkeys(CHAINS)
_OWN = _C.answer_id == answers.c.id

HAS_TEXT = exists().where(_OWN, _C.size > 0)
TERMS = select(_C.terms).where(_OWN).scalar_subquery().label("terms")


class NewText(NamedTuple):
    row: dict[str, Any]
    service: str
    chains: Mapping[str, shared_texts.Chain]  # By the column that is to name each.


class TextEntry(NamedTuple):
    answer_id: str
    size: int
    with_class_names: bool | None


_ENTRIES = select(*_C[TextEntry._fields])


def add(connection: Connection, texts: Sequence[NewText]) -> set[int]:
    """Gives the shared pieces that they name."""
    chains = [(text.service, chain) for text in texts for chain in text.chains.values()]
    ends = shared_texts.keep(connection, chains)
    in_order = iter(ends)
    rows = [
        text.row | _NO_CHAINS | {name: next(in_order) for name in text.chains} for text in texts
    ]
    append(connection, answer_texts, rows)
    return set(ends)


def remove(connection: Connection, ids: Collection[str]) -> None:
    shared_texts.release(connection, _take(connection, ids))


def rewrite(connection: Connection, texts: Sequence[NewText]) -> None:
    before = _take(connection, [text.row["answer_id"] for text in texts])
    shared_texts.release(connection, before - add(connection, texts))


def entries(connection: Connection, ids: Collection[str]) -> list[TextEntry]:
    return _entries(connection, _ENTRIES.where(_NAMED), ids=ids) if ids else []


def oldest(
    connection: Connection, before: datetime, limit: int, only_settled: bool = False
) -> list[TextEntry]:
    query = _ENTRIES.where(_C.received_at < before).order_by(_C.received_at).limit(limit)
    if only_settled:
        query = query.where(select(answers.c.settled).where(_OWN).scalar_subquery())
    return _entries(connection, query)


def first_receipt(connection: Connection) -> datetime | None:
    time: datetime | None = connection.scalar(select(func.min(_C.received_at)))
    return time


def questions(connection: Connection, ids: Collection[str]) -> Sequence[str]:
    query = select(_C.question).where(_NAMED, _C.question.is_not(None))
    return connection.scalars(query, {"ids": ids}).all()


def borrowed_before(connection: Connection, before: datetime, limit: int) -> Sequence[str]:
    """The answers whose signals read an earlier turn that was received before a time."""
    query = select(_C.answer_id).where(_C.borrowed_since < before).order_by(_C.borrowed_since)
    return connection.scalars(query.limit(limit)).all()


def forget_borrowed(connection: Connection, ids: Collection[str]) -> Sequence[str]:
    """Drop what their findings quote of stored earlier turns. Gives those that had read any."""
    named = answer_texts.update().where(_NAMED, _C.borrowed_since.is_not(None))
    cleared = named.values(borrowed_since=None, borrowed_findings=None).returning(_C.answer_id)
    return connection.scalars(cleared, {"ids": ids}).all() if ids else []


def _take(connection: Connection, ids: Collection[str]) -> set[int]:
    rows = connection.execute(_REMOVE, {"ids": ids}).all() if ids else ()
    return {end for row in rows for end in row if end is not None}


def _entries(
    connection: Connection, query: Select[*tuple[Any, ...]], **keys: Any
) -> list[TextEntry]:
    return list(map(TextEntry._make, connection.execute(query, keys).all()))
