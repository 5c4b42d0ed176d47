"""The settings that the service scores by, kept for commands that work beside it."""

import json
from collections.abc import Iterable
from typing import Any

from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.store.database import insert
from sidecar.store.tables import metadata

# Those of the process that last started in each role. They hold no secret.
service_settings = Table(
    "service_settings",
    metadata,
    Column("role", Text, primary_key=True),
    Column("settings", Text, nullable=False),
)

# Ingest scores most answers, and a worker may have been given nothing but its models.
_PREFERRED = ("ingest", "api", "worker")


def save(connection: Connection, roles: Iterable[str], settings: dict[str, Any]) -> None:
    text = json.dumps(settings)
    upsert = insert(connection, service_settings).on_conflict_do_update(
        index_elements=["role"], set_={"settings": text}
    )
    for role in sorted(roles):
        connection.execute(upsert, {"role": role, "settings": text})


def load(connection: Connection) -> dict[str, Any] | None:
    """None until a service has started on this database."""
    saved = {row.role: row.settings for row in connection.execute(select(service_settings))}
    return next((json.loads(saved[role]) for role in _PREFERRED if role in saved), None)
