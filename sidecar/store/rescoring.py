"""Keeps the place that a rescoring has reached."""

from datetime import datetime

from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, select

from sidecar.store.database import lock
from sidecar.store.tables import metadata

# At most one row. Another run's place says nothing once this one has rewritten answers.
rescoring = Table(
    "rescoring",
    metadata,
    Column("run", Text, primary_key=True),
    Column("progress", Text, nullable=False),
)


class Scope(Struct, frozen=True):
    service: str | None = None
    model: str | None = None
    since: datetime | None = None  # By the time of receipt.


def lock_progress(connection: Connection, run: str) -> str | None:
    lock(connection, "duty", ["rescore"])
    saved: str | None = connection.scalar(
        select(rescoring.c.progress).where(rescoring.c.run == run)
    )
    return saved


def save_progress(connection: Connection, run: str, progress: str | None) -> None:
    """None ends the run."""
    connection.execute(rescoring.delete())
    if progress is not None:
        connection.execute(rescoring.insert(), {"run": run, "progress": progress})
