"""Keeps every group's calibration in memory, so that scoring never waits for the database."""

from sidecar.calibration import Fitted
from sidecar.domain.answer import Group
from sidecar.store import snapshots
from sidecar.store.database import Database


class Calibrations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fitted: dict[Group, Fitted] = {}
        self._version = 0

    def fitted(self, service: str, model: str | None) -> Fitted | None:
        return self._fitted.get((service, model or ""))

    def refresh(self) -> None:
        """Pick up what was refitted since the last call: one indexed query."""
        with self._database.read() as connection:
            changed, version = snapshots.fitted_since(connection, self._version)
        self._fitted.update(changed)
        self._version = version
