"""Keeps the place that a rescoring has reached."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Column, Connection, Table, Text, bindparam, select

from sidecar.calibration.traffic import FLAGGED, UNFLAGGED, UNJUDGED
from sidecar.domain.answer import Scored
from sidecar.store.database import lock
from sidecar.store.tables import answers, metadata

# At most one row. Another run's place says nothing once this one has rewritten answers.
rescoring = Table(
    "rescoring",
    metadata,
    Column("run", Text, primary_key=True),
    Column("progress", Text, nullable=False),
)

_FLAGS = {None: UNJUDGED, False: UNFLAGGED, True: FLAGGED}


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


def keep_first_flags(connection: Connection, shown: Sequence[Scored]) -> None:
    """Labels were chosen by the flag that people saw, so their weights need it."""
    rows = [{"key": each.id, "first_flag": _FLAGS[each.verdict.flagged]} for each in shown]
    if rows:
        unchanged = (answers.c.id == bindparam("key")) & answers.c.first_flag.is_(None)
        connection.execute(answers.update().where(unchanged), rows)
