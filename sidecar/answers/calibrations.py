"""Keeps every group's calibration in memory, so that scoring never waits for the database."""

from msgspec.structs import replace

from sidecar.calibration import Fitted
from sidecar.domain.answer import Group
from sidecar.store import snapshots
from sidecar.store.database import Database


class Calibrations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._fitted: dict[Group, Fitted] = {}
        self._inherited: dict[str, Fitted] = {}  # By service, from its most labelled model.
        self._version = 0

    def fitted(self, service: str, model: str | None) -> Fitted | None:
        """A model with no calibration of its own yet starts from that of its service."""
        own = self._fitted.get((service, model or ""))
        if own and (own.model or own.models or own.gate):
            return own
        return self._inherited.get(service, own)

    def refresh(self) -> None:
        """Pick up what was refitted since the last call: one indexed query."""
        with self._database.read() as connection:
            changed, version = snapshots.fitted_since(connection, self._version)
        self._fitted.update(changed)
        self._version = version
        if changed:
            learned = [(group[0], each) for group, each in self._fitted.items() if each.model]
            learned.sort(key=lambda pair: pair[1].labels)
            self._inherited = {service: _to_inherit(each) for service, each in learned}


def _to_inherit(fitted: Fitted) -> Fitted:
    """A target was certified for one model's answers, and promises nothing of another's."""
    for_target = fitted.gate and any(fitted.gate.goal[:2])
    return replace(fitted, gate=None if for_target else fitted.gate, idle_methods=())
