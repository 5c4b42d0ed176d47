"""What every role of a running sidecar shares, and the unit of work that use cases run in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sqlalchemy import Connection

from sidecar.answers.arrival_log import ArrivalLog
from sidecar.answers.calibrations import Calibrations
from sidecar.answers.conversations.repeats import without_repeats
from sidecar.answers.database_collector import DatabaseCollector
from sidecar.answers.notices import enqueue_notices
from sidecar.answers.past.shared_history import PendingRuns, SharedHistory
from sidecar.answers.reports import Reports
from sidecar.answers.scoring import Scorer
from sidecar.answers.writing_back import enqueue_scores
from sidecar.config.settings import Settings
from sidecar.domain.changes import Changes
from sidecar.domain.erasure import Names
from sidecar.in_flight import InFlight
from sidecar.metrics import Metrics
from sidecar.store import subjects
from sidecar.store.database import Database
from sidecar.store.subjects import SubjectLink

Clock = Callable[[], datetime]


@dataclass(frozen=True)
class Transaction:
    """One transaction."""

    connection: Connection
    now: datetime
    settings: Settings
    scorer: Scorer
    additions: PendingRuns
    importing: bool = False
    changes: Changes = field(default_factory=Changes)
    # Written last, when it is known which of them lead to an answer and so need no check.
    subject_links: set[SubjectLink] = field(default_factory=set)


class Context:
    """While it is `importing` history, answers get no job, no notification and no write-back."""

    def __init__(
        self, settings: Settings, clock: Clock = lambda: datetime.now(UTC), importing: bool = False
    ) -> None:
        self.importing = importing
        self.settings = settings
        self.clock = clock
        self.database = Database(settings.database.get_secret_value())
        self.in_flight = InFlight(settings.ingest.max_bytes_in_flight)
        self.arrivals = ArrivalLog(self.database)
        self.calibrations = Calibrations(self.database)
        self.reports = Reports(self.database, settings, clock)
        self.scorer = Scorer(settings, self.calibrations.fitted)
        self.history = SharedHistory(self.database, settings, clock)
        self.metrics = Metrics(settings)
        stored = DatabaseCollector(self.database, settings, self.metrics.limits, clock)
        self.metrics.registry.register(stored)

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        """Commit when the block ends, and only then count what it changed."""
        with self.history.additions() as additions, self.database.transaction() as connection:
            work = Transaction(
                connection, self.clock(), self.settings, self.scorer, additions, self.importing
            )
            yield work
            _write_subject_links(work)
            additions.write(connection, work.now)
            _fill_outbox(work)
        self.metrics.record(work.changes)


def _write_subject_links(tx: Transaction) -> None:
    turns = [scored.turn for scored in tx.changes.new]
    answered: Names = {("answer", turn.id) for turn in turns}
    answered |= {("trace", turn.trace_id) for turn in turns if turn.trace_id}
    check_at = tx.now + 2 * tx.settings.ingest.revision_window
    subjects.add(tx.connection, tx.subject_links, answered, check_at)


def _fill_outbox(tx: Transaction) -> None:
    connection, settings, changes = tx.connection, tx.settings, tx.changes
    if tx.importing:
        enqueue_scores(connection, (), changes.to_write_back, settings, tx.now)
        return
    limits, max_age = settings.history, settings.resample.max_age
    news = without_repeats(connection, changes.to_notify, limits, max_age)
    enqueue_notices(connection, news, settings, tx.now)
    enqueue_scores(connection, changes.to_write_back, changes.rescored, settings, tx.now)
