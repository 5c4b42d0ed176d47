"""Measures a run's free signals against the past of its service, which it holds in memory."""

import threading
from collections import OrderedDict
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.answers.conversations.exchanges import exchanges_before, number_of
from sidecar.answers.past.recent_signals import RecentSignals
from sidecar.answers.past.request_index import RequestIndex
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.past_run import IndexedRun, Neighbour, run_key
from sidecar.signals import Run, Usual, with_signals
from sidecar.signals.run import NEIGHBOURS

_TURNS_LINKED = 100  # How many of the earlier turns in its messages a run is known to follow.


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


class MeasuredRun(NamedTuple):
    scored: StoredAnswer  # Its verdict is not yet that of its signals.
    indexed: IndexedRun | None  # None for a run that has no reply or no request to compare.


class History:
    def __init__(self, limits: HistorySettings) -> None:
        self.limits = limits
        self.runs = PastRuns(limits)
        self.recent = RecentSignals()
        self._arrival = 0
        self._arrival_lock = threading.Lock()

    def next_arrival(self, now: datetime) -> int:
        """Microseconds, but never the same twice, so that a batch keeps its order."""
        with self._arrival_lock:
            self._arrival = max(self._arrival + 1, int(now.timestamp() * 1e6))
            return self._arrival

    def measure(self, scored: StoredAnswer, run: Run) -> MeasuredRun:
        """Changes nothing here. `scored` has its digests, and `run` its earlier turns."""
        indexed = indexed_run(scored, run)
        if indexed:
            run.neighbours = self.runs.nearest(indexed)
        assessment = with_signals(scored.assessment, run, self.usual(scored.turn.service))
        return MeasuredRun(replace(scored, assessment=assessment), indexed)

    def remember(self, measured: MeasuredRun, is_new: bool) -> None:
        self.runs.put(run_key(measured.scored.id), measured.indexed)
        self.note_signals(measured.scored, is_new)

    def usual(self, service: str) -> Usual:
        return self.recent.usual(service)

    def note_signals(self, scored: StoredAnswer, is_new: bool = False) -> None:
        if scored.assessment.signal_log_odds is not None:
            note = self.recent.add if is_new else self.recent.revise
            note(scored.turn.service, run_key(scored.id), scored.assessment.signals)


def indexed_run(scored: StoredAnswer, run: Run) -> IndexedRun | None:
    turn = scored.turn
    if turn.answer is None or not turn.replied or not run.sketch.request:
        return None
    return IndexedRun(
        key=run_key(turn.id),
        service=turn.service,
        time=scored.time,
        arrival=scored.arrival,
        received_at=scored.received_at,
        session=number_of(turn.session_id) if turn.session_id else 0,
        exchange=scored.exchange or 0,
        follows=tuple(exchanges_before(run, _TURNS_LINKED)),
        sketch=run.sketch,
    )
