"""The past of a service as it stood at each stored answer, for `sidecar rescore`."""

from collections import deque
from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from sidecar.answers.past.history import History, MeasuredRun
from sidecar.config.history import HistorySettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.past_run import IndexedRun, run_key
from sidecar.signals.weighing import RECENT
from sidecar.store import past_runs, timeline
from sidecar.store.timeline import AnswerPlace


class ReplayedHistory(History):
    """It is walked forward in time. Runs that are not scored again come from the database."""

    def __init__(self, limits: HistorySettings, connection: Connection, start: AnswerPlace) -> None:
        super().__init__(limits)
        self.place = start  # No answer before this one is still to come.
        self.changed: dict[str, IndexedRun | None] = {}  # What the database should now have.
        self._stored: dict[str, IndexedRun] = {}
        self._coming = deque(self._between(connection, None, start.time))
        self._pass(start.time, start.arrival)
        self.read_usual(connection, start)

    def read_usual(self, connection: Connection, before: AnswerPlace) -> None:
        newest = timeline.newest_signals(connection, [before.service], RECENT, before)
        self.recent.load(before.service, [(run_key(k), v) for k, v in newest[before.service]])

    def begin(self, connection: Connection, places: Sequence[AnswerPlace]) -> None:
        """A batch of one service's answers, in order."""
        runs = self._between(connection, self.place.time, places[-1].time)
        self._stored, self.changed = {run.key: run for run in runs}, {}
        reached = self.place.time, self.place.arrival
        self._coming = deque(run for run in runs if (run.time, run.arrival) >= reached)
        self.place = places[-1]

    def reach(self, scored: StoredAnswer) -> None:
        self._pass(scored.time, scored.arrival)

    def remember(self, measured: MeasuredRun, is_new: bool) -> None:
        super().remember(measured, is_new)
        key = run_key(measured.scored.id)
        if measured.indexed != self._stored.get(key):
            self.changed[key] = measured.indexed

    def _between(
        self, connection: Connection, since: datetime | None, until: datetime
    ) -> list[IndexedRun]:
        runs = past_runs.between(connection, self.place.service, since, until)
        return sorted(runs, key=lambda run: (run.time, run.arrival, run.key))

    def _pass(self, time: datetime, arrival: int) -> None:
        while self._coming and (self._coming[0].time, self._coming[0].arrival) < (time, arrival):
            run = self._coming.popleft()
            if run.key not in self.changed:
                self.runs.put(run.key, run)
