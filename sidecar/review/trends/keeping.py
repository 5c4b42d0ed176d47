"""Keeps each service's trend current: the worker stores it, and a page fills in what is behind."""

import math
import threading
import time
from datetime import datetime, timedelta

from sidecar.answers.context import Context
from sidecar.review.trends.assessing import assess
from sidecar.store import trends
from sidecar.store.trends import ServiceState, StoredTrend

# Releases grow old and answers are deleted even when none arrive.
_IDLE_INTERVAL = timedelta(hours=1)
_CORE_SHARE = 0.05
_BURST_SECONDS = 1.0
# A page leaves a larger service to the worker, unless that is far behind.
_QUICK_TO_ASSESS = 2000
_QUICK_AFTER_A_LABEL = 50_000
_FAR_BEHIND = timedelta(minutes=15)
# How long a page may spend on services that have no trend, and on those whose trend is behind.
_SECONDS_FOR_MISSING, _SECONDS_FOR_BEHIND = 3.0, 0.3


class TrendWorker:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rest_until = -math.inf
        self._tried: dict[str, float] = {}

    def step(self) -> bool:
        """Assess the service that has waited longest, and say whether there was one."""
        if time.monotonic() < self._rest_until:
            return False
        with self._context.database.exclusive("trends") as ours:
            due = self._due() if ours else {}
            if not due:
                return False
            # By tries and not by results, so that one that fails holds up no other.
            service = min(due, key=lambda name: self._tried.get(name, -math.inf))
            self._tried[service] = began = time.monotonic()
            try:
                self.refresh(service, due[service])
            finally:
                saved_up = max(self._rest_until, began - _BURST_SECONDS / _CORE_SHARE)
                self._rest_until = saved_up + (time.monotonic() - began) / _CORE_SHARE
        return True

    def refresh(self, service: str, state: ServiceState) -> None:
        assessed = assess(self._context, service, state)
        with self._context.database.transaction() as connection:
            trends.save(connection, service, assessed)

    def _due(self) -> dict[str, ServiceState]:
        now, interval = self._context.clock(), self._context.settings.calibration.refit_interval
        with self._context.database.read() as connection:
            states, stored = trends.states(connection), trends.load(connection)

        def is_due(known: StoredTrend | None, state: ServiceState) -> bool:
            if known is None or known.state.label_version != state.label_version:
                return True
            return now - known.computed_at >= (_IDLE_INTERVAL if known.state == state else interval)

        return {name: state for name, state in states.items() if is_due(stored.get(name), state)}


class CurrentTrends:
    """For the pages, which must also work with no worker. It stores nothing in the database."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._own: dict[str, StoredTrend] = {}
        self._assessing = threading.Lock()  # Those who ask together share the work.

    def read(self, service: str | None) -> dict[str, tuple[ServiceState, StoredTrend | None]]:
        """Each service that has answers. Its trend is None if there was no time to work it out."""
        context, now = self._context, self._context.clock()
        with context.database.read() as connection:
            states, known = trends.states(connection, service), trends.load(connection, service)
        states = {name: state for name, state in states.items() if state.newest}
        with self._assessing:
            for name, own in self._own.items():
                if name not in known or known[name].computed_at < own.computed_at:
                    known[name] = own
            behind = [name for name in states if _is_behind(known.get(name), states[name], now)]
            behind.sort(
                key=lambda name: known[name].computed_at.timestamp() if name in known else 0
            )
            began = time.monotonic()
            for name in behind:
                allowed = _SECONDS_FOR_BEHIND if name in known else _SECONDS_FOR_MISSING
                if time.monotonic() - began > allowed:
                    break
                known[name] = self._own[name] = assess(context, name, states[name])
        return {name: (state, known.get(name)) for name, state in states.items()}


def _is_behind(known: StoredTrend | None, state: ServiceState, now: datetime) -> bool:
    if known is None or now - known.computed_at > _IDLE_INTERVAL + _FAR_BEHIND:
        return True
    if known.state == state:
        return False
    if known.trend is None or known.trend.answers < _QUICK_TO_ASSESS:
        return True
    relabelled = known.state.label_version != state.label_version
    return (relabelled and known.trend.answers < _QUICK_AFTER_A_LABEL) or (
        now - known.computed_at > _FAR_BEHIND
    )
