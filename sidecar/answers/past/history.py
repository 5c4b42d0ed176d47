"""Measures a run's free signals against the past of its service, which it holds in memory."""

import threading
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from sidecar.answers.conversations.exchanges import exchanges_before, number_of
from sidecar.answers.past.past_runs import PastRuns
from sidecar.answers.past.recent_signals import RecentSignals
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.indexed_run import IndexedRun, run_key
from sidecar.signals import Run, Usual, with_signals

_TURNS_LINKED = 100  # How many of the earlier turns in its messages a run is known to follow.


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
        indexed = _indexed(scored, run)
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


def _indexed(scored: StoredAnswer, run: Run) -> IndexedRun | None:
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
