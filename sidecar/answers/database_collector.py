"""Reads the figures that live in the database, at scrape time. No query touches `answers`."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from datetime import datetime

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import Connection

from sidecar.answers.notices import open_channels
from sidecar.answers.writing_back import open_destinations
from sidecar.config.settings import Settings
from sidecar.domain.errors import UnavailableError
from sidecar.domain.job import Backlog
from sidecar.metrics import catalog
from sidecar.metrics.calibration import calibration_figures
from sidecar.metrics.gauges import Figure, families
from sidecar.metrics.limits import LabelLimits
from sidecar.metrics.releases import release_figures
from sidecar.store import budget, dead_letters, feedback, jobs, outbox, snapshots, trends
from sidecar.store.database import Database

log = logging.getLogger(__name__)

_DOWN: list[Figure] = [(catalog.DATABASE_UP, (), False)]


class DatabaseCollector:
    """One reading runs at a time, in a thread, so a hung database delays a scrape only so long."""

    def __init__(
        self,
        database: Database,
        settings: Settings,
        limits: LabelLimits,
        clock: Callable[[], datetime],
    ) -> None:
        self._database, self._settings = database, settings
        self._limits, self._clock = limits, clock
        self._reading: Future[list[Figure]] | None = None
        self._lock = threading.Lock()

    def collect(self) -> list[GaugeMetricFamily]:
        timeout = self._settings.metrics.database_timeout.total_seconds()
        try:
            return families(self._current_reading().result(timeout))
        except TimeoutError:
            return families(_DOWN)

    def _current_reading(self) -> Future[list[Figure]]:
        with self._lock:
            if self._reading is None or self._reading.done():
                reading = self._reading = Future()
                threading.Thread(
                    target=lambda: reading.set_result(self._read()), name="scrape", daemon=True
                ).start()
            return self._reading

    def _read(self) -> list[Figure]:
        try:
            with self._database.read() as connection:
                return list(self._figures(connection, self._clock()))
        except UnavailableError:
            return _DOWN
        except Exception:
            log.exception("a scrape could not read the database")
            return _DOWN

    def _figures(self, connection: Connection, now: datetime) -> Iterator[Figure]:
        yield catalog.DATABASE_UP, (), True
        queue = jobs.backlog(connection)
        yield catalog.QUEUE_DEPTH, (), queue.depth
        yield catalog.QUEUE_AGE, (), _age(queue, now)
        yield catalog.BUDGET_USED, (), budget.used(connection, budget.TOKENS, now)
        yield catalog.BUDGET_LIMIT, (), self._settings.resample.tokens_per_hour
        channels = open_channels(connection, self._settings, now)
        for channel in channels + open_destinations(connection, self._settings, now):
            waiting = outbox.backlog(connection, channel)
            yield catalog.OUTBOX_DEPTH, (channel,), waiting.depth
            yield catalog.OUTBOX_AGE, (channel,), _age(waiting, now)
        yield catalog.PENDING_LABELS, (), feedback.count_pending(connection)
        if received_at := dead_letters.last_received(connection):
            yield catalog.LAST_DEAD_LETTER, (), received_at.timestamp()
        reports = [(each.report, each.fitted_at) for each in snapshots.summaries(connection)]
        yield from calibration_figures(reports, self._limits)
        stored = (each.trend for each in trends.load(connection).values())
        yield from release_figures(filter(None, stored), self._limits)


def _age(backlog: Backlog, now: datetime) -> float | None:
    """Never below zero, though the replica that wrote the time may have a faster clock."""
    return max((now - backlog.oldest).total_seconds(), 0) if backlog.oldest else None
