"""Notes what kinds of span arrive, so that those that make no answer do not go unnoticed."""

import threading
from collections.abc import Iterable
from datetime import datetime, timedelta

from sidecar.domain.arrival import Arrival
from sidecar.store import arrivals
from sidecar.store.database import Database
from sidecar.traces import Payload, arrivals_in

KEPT_FOR = timedelta(days=1)

# For each replica and hour. A busy topic's other spans must not crowd out those of models.
_MOST, _MOST_OTHERS = 1000, 100


class ArrivalLog:
    """It writes only when a kind is new in the hour, so most batches cost it no statement."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._lock = threading.Lock()
        self._hour: datetime | None = None
        self._written: set[Arrival] = set()

    def note(self, payloads: Iterable[Payload], now: datetime) -> None:
        seen = {each for payload in payloads for each in arrivals_in(payload)}
        hour = now.replace(minute=0, second=0, microsecond=0)
        with self._lock:
            if hour != self._hour:
                self._hour, self._written = hour, set()
            new = self._fitting(seen - self._written)
        if new:
            with self._database.transaction() as connection:
                arrivals.add(connection, hour, new)
            with self._lock:
                self._written.update(new if hour == self._hour else ())

    def _fitting(self, new: set[Arrival]) -> list[Arrival]:
        ordered = sorted(new, key=lambda each: (each.kind == "other", each))
        places = enumerate(ordered, len(self._written))
        return [each for n, each in places if n < (_MOST_OTHERS if each.kind == "other" else _MOST)]
