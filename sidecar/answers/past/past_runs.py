"""The past runs of all services, in memory and within the limits of `[history]`."""

import threading
from collections import OrderedDict
from datetime import datetime

from sidecar.answers.past.request_index import RequestIndex
from sidecar.config.history import HistorySettings
from sidecar.domain.indexed_run import IndexedRun
from sidecar.domain.past_run import Neighbour
from sidecar.signals.run import NEIGHBOURS


class PastRuns:
    def __init__(self, limits: HistorySettings) -> None:
        self.bytes = 0
        self._limits = limits
        self._indexes: dict[str, RequestIndex] = {}
        self._holders: OrderedDict[str, RequestIndex] = OrderedDict()  # By key, oldest first.
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._holders)

    def nearest(self, run: IndexedRun) -> list[Neighbour]:
        with self._lock:
            index = self._indexes.get(run.service)
            return index.nearest(run, NEIGHBOURS) if index else []

    def put(self, key: str, run: IndexedRun | None) -> IndexedRun | None:
        """Add or replace a run, or with None remove it. Gives the one that was there."""
        with self._lock:
            old = self._holders[key].get(key) if key in self._holders else None
            if old and not (run and run.service == old.service):
                self._remove(old)
            if run:
                self._add(run)
            return old

    def expire(self, before: datetime) -> None:
        while True:
            with self._lock:
                if not self._holders or (oldest := self._oldest()).received_at >= before:
                    return
                self._remove(oldest)

    def clear(self) -> None:
        with self._lock:
            self._indexes, self._holders, self.bytes = {}, OrderedDict(), 0

    def _add(self, run: IndexedRun) -> None:
        index = self._indexes.get(run.service)
        if index is None:
            index = self._indexes[run.service] = RequestIndex()
        else:
            self.bytes -= index.bytes
        index.put(run)
        self.bytes += index.bytes
        self._holders[run.key] = index
        while oldest := self._in_excess(index):
            # `sidecar rescore` adds old runs, which must not push out newer ones.
            is_older = run.key in self._holders and run.received_at < oldest.received_at
            self._remove(run if is_older else oldest)

    def _in_excess(self, index: RequestIndex) -> IndexedRun | None:
        if len(index) > self._limits.max_runs_per_service:
            return index.oldest()
        if len(self) > self._limits.max_runs or self.bytes > self._limits.max_bytes:
            return self._oldest()
        return None

    def _oldest(self) -> IndexedRun:
        key, index = next(iter(self._holders.items()))
        return index.get(key)

    def _remove(self, run: IndexedRun) -> None:
        index = self._holders.pop(run.key)
        self.bytes -= index.bytes
        index.remove(run.key)
        if len(index):
            self.bytes += index.bytes
        else:
            del self._indexes[run.service]
