"""The latest calibration of each service and model."""


import msgspec
from sqlalchemy import BigInteger, Column, Connection, Integer, Table, Text, select

from sidecar.calibration import Fitted
from sidecar.domain.scores import SCORE_VERSION
from sidecar.store.tables import UtcTime, metadata

Group = tuple[str, str]  # Service and model; the model is empty when it is unknown.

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
    Column("summary", Text, nullable=False),
)
_CURRENT = snapshots.c.score_version == SCORE_VERSION


def fitted_since(connection: Connection, version: int) -> tuple[dict[Group, Fitted], int]:
    """The calibrations saved after a version, and the version that they reach."""
    query = select(snapshots.c["service", "model", "version", "fitted"])
    rows = connection.execute(query.where(_CURRENT, snapshots.c.version > version)).all()
    found = {(row.service, row.model): msgspec.json.decode(row.fitted, type=Fitted) for row in rows}
    return found, max((row.version for row in rows), default=version)
