"""The place that each unfinished import has reached."""

from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.store.database import insert
from sidecar.store.tables import metadata

imports = Table(
    "imports",
    metadata,
    Column("key", Text, primary_key=True),  # A digest of its source and its options.
    Column("place", Text, nullable=False),
)


class ImportPlace(Struct, frozen=True, omit_defaults=True):
    runs: int = 0  # Of files: how many of their traces and records are stored.
    time: datetime | None = None  # Of an API: all that began earlier is stored.
    following: bool = False  # Its history is done.


def place(connection: Connection, key: str) -> ImportPlace:
    saved = connection.scalar(select(imports.c.place).where(imports.c.key == key))
    return msgspec.json.decode(saved or "{}", type=ImportPlace)


def save(connection: Connection, key: str, reached: ImportPlace | None) -> None:
    """None ends the import."""
    if reached is None:
        connection.execute(imports.delete().where(imports.c.key == key))
        return
    row = {"place": msgspec.json.encode(reached).decode()}
    upsert = insert(connection, imports).on_conflict_do_update(index_elements=["key"], set_=row)
    connection.execute(upsert, row | {"key": key})
