"""Keeps a process's history in step with the database, and so with the other replicas."""

import secrets
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.answers.past.history import History, MeasuredRun, indexed_run
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import UnavailableError
from sidecar.domain.past_run import IndexedRun, run_key
from sidecar.signals import Run, Usual, reweighed
from sidecar.signals.measuring import unweighed
from sidecar.signals.weighing import RECENT
from sidecar.store import past_runs, timeline
from sidecar.store.database import Database
from sidecar.store.past_runs import LoggedChange

_AT_ONCE = 200
_MOST_GAPS = 1000
# Far longer than a transaction lives. After it, a number that never came was rolled back.
_GAP_PATIENCE = timedelta(minutes=10)
_RUNS_AT_ONCE = 2000
_WAIT_SECONDS = 1.0
_TRIM_EVERY = timedelta(seconds=30)
_KEEP_LOG = timedelta(minutes=15)


class ChangeCursor:
    """Transactions commit out of order, so a number that was passed over is asked for again."""

    def __init__(self, connection: Connection, now: datetime) -> None:
        self._gaps: dict[int, datetime] = {}
        numbers = past_runs.newest_changes(connection, _AT_ONCE)[::-1]
        self.newest = numbers[0] - 1 if numbers else 0
        self.advance(numbers, now)

    def unread(self, connection: Connection) -> list[LoggedChange] | None:
        """The next changes, oldest first; None when some of them are no longer in the log."""
        limit = _AT_ONCE + len(self._gaps)
        found = past_runs.changes(connection, self.newest, self._gaps, limit)
        following = next((each.number for each in found if each.number >= self.newest), 0)
        if following not in (self.newest, self.newest + 1):
            return None
        return [each for each in found if each.number != self.newest]

    def advance(self, numbers: Sequence[int], now: datetime) -> None:
        for number in numbers:
            self._gaps.pop(number, None)
            passed = range(max(self.newest + 1, number - _MOST_GAPS), number)
            self._gaps.update(dict.fromkeys(passed, now))
            self.newest = max(self.newest, number)
        waiting = [gap for gap in self._gaps.items() if now - gap[1] < _GAP_PATIENCE]
        self._gaps = dict(waiting[-_MOST_GAPS:])


class SharedHistory(History):
    """With `store_text = false` runs stay in memory, since their hashes can be guessed back."""

    def __init__(
        self, database: Database, settings: Settings, clock: Callable[[], datetime]
    ) -> None:
        super().__init__(settings.history)
        self.writer = secrets.token_hex(8)
        self.stores_runs = settings.privacy.store_text
        self.in_outage = False
        self._database, self._settings, self._clock = database, settings, clock
        self._reading = threading.Lock()  # Changes are applied in the order that they were read.
        self._cursor: ChangeCursor | None = None
        self._loading = False
        self._loaded: IndexedRun | None = None
        self._to_read: set[str] = set()
        self._next_trim: datetime | None = None

    def refresh(self) -> bool:
        """One step of loading, following and trimming. Says whether more is waiting."""
        now = self._clock()
        self.runs.expire(now - self._settings.privacy.text_period)
        try:
            with self._database.read() as connection, self._reading:
                busy = self._catch_up(connection, now)
        except UnavailableError:
            self.in_outage = True
            raise
        self.in_outage = False
        if self._next_trim is None:
            self._next_trim = now + _TRIM_EVERY
        elif now >= self._next_trim:
            with self._database.exclusive("past runs") as ours:
                if ours:
                    with self._database.transaction() as connection:
                        if self.trim(connection, now):
                            return True
            self._next_trim = now + _TRIM_EVERY
        return busy

    def prepare(self, connection: Connection, services: Collection[str], now: datetime) -> None:
        """Before a batch: take in what other replicas have stored. Usually one query."""
        if self._reading.acquire(timeout=0 if self._loading else _WAIT_SECONDS):
            try:
                self._catch_up(connection, now)
            finally:
                self._reading.release()
        self.runs.expire(now - self._settings.privacy.text_period)
        self.read_usual(connection, services)

    def read_usual(self, connection: Connection, services: Collection[str]) -> None:
        outdated = self.recent.outdated(services)
        for service, newest in timeline.newest_signals(connection, outdated, RECENT).items():
            self.recent.load(service, [(run_key(key), signals) for key, signals in newest])

    @contextmanager
    def additions(self) -> Iterator["PendingRuns"]:
        """Goes around a transaction. If that fails, what it added to memory is taken out."""
        additions, cursor = PendingRuns(self), self._cursor
        place = cursor.newest if cursor else 0
        try:
            yield additions
        except BaseException:
            if additions.prepared:
                self._take_back(additions, place)
            raise

    def _take_back(self, additions: "PendingRuns", place: int) -> None:
        for key in additions.runs:
            self.runs.put(key, None)
        for service in additions.counts:
            self.recent.miss(service, RECENT)
        with self._reading:
            self._to_read.update(additions.runs)  # A revision's earlier form is still stored.
            # It may have read its own change, whose number SQLite now gives to another.
            if self._cursor and self._database.is_sqlite:
                self._cursor.newest = min(self._cursor.newest, place)

    def _catch_up(self, connection: Connection, now: datetime) -> bool:
        unread = self._cursor.unread(connection) if self._cursor else None
        if self._cursor is None or unread is None:
            self._cursor, unread = ChangeCursor(connection, now), []
            self._loading, self._loaded = self.stores_runs, None
            self.runs.clear()
            self.recent.clear()
        keys, taken = set(self._to_read), []
        for change in unread:
            if len(keys) < _RUNS_AT_ONCE:
                taken.append(change)
                keys.update(change.run_keys if change.writer != self.writer else ())
        stored = past_runs.get(connection, keys) if self.stores_runs else {}
        for key in keys - stored.keys():
            self.runs.put(key, None)
        for run in sorted(stored.values(), key=lambda run: (run.received_at, run.arrival)):
            self.runs.put(run.key, run)
        for change in taken:
            for service, count in change.answer_counts.items():
                self.recent.miss(service, count if change.writer != self.writer else 0)
        self._cursor.advance([change.number for change in taken], now)
        self._to_read.clear()
        if self._loading:
            self._load_more(connection)
        return self._loading or len(taken) < len(unread) or len(taken) > 100

    def _load_more(self, connection: Connection) -> None:
        page = past_runs.page(connection, self._loaded, _RUNS_AT_ONCE)
        for run in page:
            self.runs.put(run.key, run)
        self._loading = len(page) == _RUNS_AT_ONCE
        self._loaded = page[-1] if self._loading else None

    def trim(self, connection: Connection, now: datetime) -> bool:
        """Holds the table to the limits that memory keeps. Says whether more must go."""
        limits, room = self.limits, _RUNS_AT_ONCE
        past_runs.shorten_log(connection, now - _KEEP_LOG)
        expired = now - self._settings.privacy.text_period if self.stores_runs else None
        room -= past_runs.remove_oldest(connection, room, before=expired)
        counts = past_runs.counts(connection)
        for service, count in counts.items():
            if (excess := min(count - limits.max_runs_per_service, room)) > 0:
                removed = past_runs.remove_oldest(connection, excess, service)
                room, counts[service] = room - removed, count - removed
        if (excess := min(sum(counts.values()) - limits.max_runs, room)) > 0:
            room -= past_runs.remove_oldest(connection, excess)
        return not room


class PendingRuns:
    """What one transaction adds. Memory has it at once, for the later answers of the batch."""

    def __init__(self, history: SharedHistory) -> None:
        self.history = history
        self.prepared = False
        self.runs: dict[str, IndexedRun | None] = {}
        self.counts: Counter[str] = Counter()
        self._replaced: set[str] = set()

    def prepare(self, connection: Connection, services: Collection[str], now: datetime) -> None:
        self.prepared = True
        self.history.prepare(connection, services, now)

    def measure(self, scored: StoredAnswer, run: Run) -> MeasuredRun:
        return self.history.measure(scored, run)

    def measure_new(self, pairs: Sequence[tuple[StoredAnswer, Run]]) -> Iterator[StoredAnswer]:
        """`measure` and `remember` for each in turn, but stage by stage, which takes less time."""
        indexed, index = [indexed_run(*pair) for pair in pairs], self.history.runs
        for (scored, run), each in zip(pairs, indexed, strict=True):
            key = each.key if each else run_key(scored.id)
            self.runs[key], run.neighbours = each, index.nearest(each) if each else ()
            index.put(key, each)
        assessments = unweighed([each.assessment for each, _ in pairs], [run for _, run in pairs])
        for (scored, _), assessment in zip(pairs, assessments, strict=True):
            weighed = reweighed(assessment, self.usual(scored.turn.service))
            self.note_signals(measured := replace(scored, assessment=weighed), is_new=True)
            yield measured

    def usual(self, service: str) -> Usual:
        return self.history.usual(service)

    def remember(self, measured: MeasuredRun, is_new: bool) -> None:
        key = run_key(measured.scored.id)
        self.runs[key] = measured.indexed
        self.counts[measured.scored.turn.service] += 1
        if not is_new:
            self._replaced.add(key)
        self.history.remember(measured, is_new)

    def note_signals(self, scored: StoredAnswer, is_new: bool = False) -> None:
        self.counts[scored.turn.service] += 1
        self.history.note_signals(scored, is_new)

    def drop(self, answer_ids: Iterable[str]) -> None:
        """For new answers that may keep no text after all."""
        for key in map(run_key, answer_ids):
            self.runs[key] = None
            self.history.runs.put(key, None)

    def write(self, connection: Connection, now: datetime) -> None:
        if not self.counts:
            return
        runs = self.runs if self.history.stores_runs else {}
        past_runs.remove(connection, self._replaced)
        past_runs.add(connection, list(filter(None, runs.values())))
        past_runs.log(connection, runs, self.counts, now, self.history.writer)
