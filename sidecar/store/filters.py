"""Conditions on an answer's time, tags and findings, and the order by doubt."""

from collections.abc import Collection, Iterable
from datetime import datetime

import msgspec
from sqlalchemy import ColumnElement, Connection, func, literal, or_, select, tuple_

from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.store import answers as stored
from sidecar.store.tables import answers

NO_DOUBT = -1.0  # Where an answer with no doubt stands in the order: last.


def between(since: datetime | None, until: datetime | None) -> list[ColumnElement[bool]]:
    """By the time of the reply. Both ends count."""
    return [
        *([answers.c.time >= since] if since else []),
        *([answers.c.time <= until] if until else []),
    ]


def has_tag(pair: str) -> ColumnElement[bool]:
    """`pair` is KEY:VALUE, as a user writes it. The value may hold more colons."""
    key, colon, value = pair.partition(":")
    if not (key and colon):
        raise InvalidInputError(f"write a tag as KEY:VALUE, such as release:7, not {pair[:100]!r}")
    return has_tag_value(key, value)


def has_tag_value(key: str, value: str) -> ColumnElement[bool]:
    entry = f"{_json(key)}:{_json(value)}"
    return or_(_holds(answers.c.tags, "{" + entry), _holds(answers.c.tags, "," + entry))


def has_finding(code: str) -> ColumnElement[bool]:
    """In the answer's own turn, or in the user's reaction to it."""
    return _holds(answers.c.finding_codes, _json(code))


def among_ids(ids: Collection[str]) -> ColumnElement[bool]:
    return answers.c.id.in_(ids)


def flagged_in(services: Collection[str]) -> ColumnElement[bool]:
    return (answers.c.flagged == literal(True)) & answers.c.service.in_(list(services))


def most_doubtful(
    connection: Connection,
    conditions: Iterable[ColumnElement[bool]],
    limit: int,
    before: tuple[float, str] | None = None,
) -> list[StoredAnswer]:
    """A page of answers. Only the ids are sorted, since the rows are large."""
    doubt = func.coalesce(answers.c.doubt, NO_DOUBT)
    order = doubt.desc(), answers.c.id.desc()
    ids = select(answers.c.id).where(*conditions).order_by(*order).limit(limit)
    if before:
        ids = ids.where(tuple_(doubt, answers.c.id) < tuple_(*map(literal, before)))
    chosen = answers.c.id.in_(ids.correlate(None))
    return stored.read(connection, select(answers).where(chosen).order_by(*order))


def _json(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _holds(column: ColumnElement[str], part: str) -> ColumnElement[bool]:
    """LIKE would ignore case on SQLite, and each database has its own name for a search."""
    return func.replace(column, part, "") != column
