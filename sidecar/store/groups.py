"""The services and models seen, each with a version that tells when its labels changed."""

import json
from collections.abc import Iterable, Sequence
from typing import Protocol

from sqlalchemy import BigInteger, Column, ColumnElement, Connection, Table, Text, select

from sidecar.domain.answer import Group
from sidecar.store.database import insert
from sidecar.store.tables import groups, metadata

_KEPT_CHANGES = 500

# The latest changes of each group, so that a reader with many labels need not read them all again.
label_changes = Table(
    "label_changes",
    metadata,
    Column("service", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("version", BigInteger, primary_key=True),
    Column("answer_ids", Text, nullable=False),  # A JSON list.
)


class InGroup(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def group(self) -> Group: ...


def register(connection: Connection, answers: Iterable[InGroup]) -> None:
    rows = [
        {"service": service, "model": model, "label_version": 0}
        for service, model in _keys(answers)
    ]
    connection.execute(insert(connection, groups).on_conflict_do_nothing(), rows)


def touch(connection: Connection, answers: Sequence[InGroup]) -> None:
    """Raise the label version of each answer's group, and note which answers changed."""
    for key in _keys(answers):
        raised = groups.update().where(*_of(groups, key))
        raised = raised.values(label_version=groups.c.label_version + 1)
        version = connection.scalar(raised.returning(groups.c.label_version))
        ids = json.dumps([scored.id for scored in answers if scored.group == key])
        change = {"service": key[0], "model": key[1], "version": version, "answer_ids": ids}
        connection.execute(label_changes.insert(), change)
        old = label_changes.c.version <= (version or 0) - _KEPT_CHANGES
        connection.execute(label_changes.delete().where(*_of(label_changes, key), old))


def changed_ids(connection: Connection, group: Group, after: int, until: int) -> set[str] | None:
    """The answers that changed between two label versions; None when that is no longer known."""
    between = label_changes.c.version.between(after + 1, until)
    query = select(label_changes.c.answer_ids).where(*_of(label_changes, group), between)
    changes = connection.scalars(query).all()
    if len(changes) != until - after:
        return None
    return {answer_id for change in changes for answer_id in json.loads(change)}


def label_version(connection: Connection, group: Group) -> int:
    return connection.scalar(select(groups.c.label_version).where(*_of(groups, group))) or 0


def label_versions(connection: Connection) -> dict[Group, int]:
    return {
        (row.service, row.model): row.label_version for row in connection.execute(select(groups))
    }


def _keys(answers: Iterable[InGroup]) -> list[Group]:
    return sorted({scored.group for scored in answers})


def _of(table: Table, group: Group) -> tuple[ColumnElement[bool], ...]:
    return table.c.service == group[0], table.c.model == group[1]
