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
_OWN_PATTERNS = "has_own_patterns"


def save(
    connection: Connection,
    roles: Iterable[str],
    settings: dict[str, Any],
    own_patterns: bool = False,
) -> None:
    text = json.dumps(settings | ({_OWN_PATTERNS: True} if own_patterns else {}))
    upsert = insert(connection, service_settings).on_conflict_do_update(
        index_elements=["role"], set_={"settings": text}
    )
    for role in sorted(roles):
        connection.execute(upsert, {"role": role, "settings": text})


def load(connection: Connection) -> dict[str, Any] | None:
    """None until a service has started on this database."""
    saved = _by_role(connection)
    found = next((saved[role] for role in _PREFERRED if role in saved), None)
    return found and {name: found[name] for name in found if name != _OWN_PATTERNS}


def has_own_patterns(connection: Connection) -> bool:
    """Whether the service redacts with patterns of its own, which are not kept here."""
    return any(_OWN_PATTERNS in each for each in _by_role(connection).values())


def _by_role(connection: Connection) -> dict[str, dict[str, Any]]:
    rows = connection.execute(select(service_settings))
    return {row.role: json.loads(row.settings) for row in rows}
