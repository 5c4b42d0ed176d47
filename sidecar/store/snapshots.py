"""The latest calibration of each service and model."""

from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Connection,
    Integer,
    Table,
    Text,
    func,
    select,
)

from sidecar.calibration.fitted import CertificationState, Fitted
from sidecar.calibration.results import GroupReport
from sidecar.domain.answer import Group
from sidecar.domain.scores import SCORE_VERSION
from sidecar.store.database import insert, lock
from sidecar.store.tables import UtcTime, metadata

snapshots = Table(
    "calibrations",
    metadata,
    Column("service", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    # In the key, so that two releases in a rolling upgrade do not overwrite each other.
    Column("score_version", Integer, primary_key=True),
    Column("version", BigInteger, nullable=False, index=True),  # Rises across the whole table.
    Column("label_version", BigInteger, nullable=False),
    Column("fitted_at", UtcTime, nullable=False),
    Column("fitted", Text, nullable=False),
    Column("progress", Text, nullable=False),
    # Both are null when the window holds no answers. The summary is the report without curves.
    Column("summary", Text),
    Column("report", Text),
)
# An unchanged snapshot is still saved this often, so that its age shows a worker that has stopped.
_HEARTBEAT = timedelta(minutes=30)
_CURRENT = snapshots.c.score_version == SCORE_VERSION


class Snapshot(Struct, frozen=True):
    fitted_at: datetime
    report: GroupReport
    label_version: int


class SnapshotVersion(Struct, frozen=True):
    """Which snapshot a group has, and of which labels."""

    version: int
    label_version: int
    fitted_at: datetime


class Refit(Struct, frozen=True):
    label_version: int
    fitted_at: datetime
    fitted: Fitted
    progress: CertificationState
    report: GroupReport | None


def fitted_since(connection: Connection, version: int) -> tuple[dict[Group, Fitted], int]:
    """The calibrations saved after a version, and the version that they reach."""
    query = select(*snapshots.c["service", "model", "version", "fitted"])
    rows = connection.execute(query.where(_CURRENT, snapshots.c.version > version)).all()
    found = {(row.service, row.model): msgspec.json.decode(row.fitted, type=Fitted) for row in rows}
    return found, max((row.version for row in rows), default=version)


def summaries(connection: Connection) -> list[Snapshot]:
    """The figures of every group that has answers in its window, without their curves."""
    return _read(connection, snapshots.c.summary, _CURRENT)


def report_of(connection: Connection, group: Group) -> Snapshot | None:
    """One group's figures at its last refit, with their curves."""
    return next(iter(_read(connection, snapshots.c.report, *_of(group))), None)


def stamps(connection: Connection) -> dict[Group, SnapshotVersion]:
    query = select(*snapshots.c["service", "model", "version", "label_version", "fitted_at"])
    rows = connection.execute(query.where(_CURRENT))
    return {(service, model): SnapshotVersion(*stamp) for service, model, *stamp in rows}


def progress_of(connection: Connection, group: Group) -> CertificationState:
    text = connection.scalar(select(snapshots.c.progress).where(*_of(group)))
    return msgspec.json.decode(text, type=CertificationState) if text else CertificationState()


def save(
    connection: Connection, group: Group, refit: Refit, replacing: SnapshotVersion | None
) -> bool:
    """Save what changed. False when another replica has since: no look at labels counts twice."""
    lock(connection, "duty", ["save calibration"])  # Versions must also commit in order.
    stored = connection.execute(select(snapshots).where(*_of(group))).mappings().first()
    if (stored["version"] if stored else None) != (replacing.version if replacing else None):
        return False
    values: dict[str, object] = {
        "label_version": refit.label_version,
        "fitted": _text(refit.fitted),
        "progress": _text(refit.progress),
        "summary": _text(refit.report.without_curves()) if refit.report else None,
        "report": _text(refit.report) if refit.report else None,
    }
    fresh = stored and refit.fitted_at - stored["fitted_at"] < _HEARTBEAT
    if stored and fresh and all(stored[name] == value for name, value in values.items()):
        return True
    version = (connection.scalar(select(func.max(snapshots.c.version))) or 0) + 1
    values |= {"version": version, "fitted_at": refit.fitted_at}
    key = {"service": group[0], "model": group[1], "score_version": SCORE_VERSION}
    statement = insert(connection, snapshots).values(key | values)
    connection.execute(statement.on_conflict_do_update(index_elements=list(key), set_=values))
    return True


def _read(
    connection: Connection, column: Column[str], *where: ColumnElement[bool]
) -> list[Snapshot]:
    query = select(snapshots.c.fitted_at, column, snapshots.c.label_version)
    query = query.where(column.is_not(None), *where).order_by(*snapshots.primary_key)
    return [
        Snapshot(fitted_at, msgspec.json.decode(text, type=GroupReport), label_version)
        for fitted_at, text, label_version in connection.execute(query)
    ]


def _of(group: Group) -> tuple[ColumnElement[bool], ...]:
    return snapshots.c.service == group[0], snapshots.c.model == group[1], _CURRENT


def _text(value: object) -> str:
    return msgspec.json.encode(value).decode()
