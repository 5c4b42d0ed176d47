"""Refits each group when its labels or its traffic changed."""

import time
from datetime import datetime, timedelta

from sidecar.calibration import Fitted
from sidecar.calibration.report import group_report
from sidecar.calibration.targets import advance
from sidecar.pipeline.context import Context
from sidecar.store import groups, snapshots, traffic
from sidecar.store.snapshots import Group, Refit, Stamp

# A refit slower than this is followed by a rest, so that refits take at most a fifth of a core.
_QUICK_SECONDS = 0.25
_REST_FACTOR = 4
# Answers leave the window even when none arrive.
_IDLE_INTERVAL = timedelta(hours=1)


class Calibrator:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rest_until = 0.0
        self._started = context.clock()
        self._quiet: dict[Group, datetime] = {}  # When a group was last seen with no new traffic.

    def step(self) -> bool:
        """Refit the group that has waited longest, and say whether there was one."""
        if time.monotonic() < self._rest_until:
            return False
        with self._context.database.exclusive("calibrate") as ours:
            due = self._next_due() if ours else None
            if due is None:
                return False
            began = time.thread_time()
            self.refit(*due)
        spent = time.thread_time() - began
        self._rest_until = time.monotonic() + _REST_FACTOR * (spent - _QUICK_SECONDS)
        return True

    def refit(self, group: Group, replacing: Stamp | None) -> None:
        """Compute with no transaction open, then save in a short one."""
        context, settings = self._context, self._context.settings
        with context.database.read() as connection:
            progress = snapshots.progress_of(connection, group)
        window, now = context.reports.window(group), context.clock()
        rows, risk = window.traffic, window.risk
        period = settings.calibration.window.total_seconds()
        progress = advance(progress, rows, risk.models, settings.flag, now.timestamp(), period)
        refit = Refit(
            label_version=window.state[0],
            fitted_at=now,
            fitted=Fitted(risk.models, progress.gate, risk.reason),
            progress=progress,
            report=group_report(group, rows, risk, progress, settings) if len(rows) else None,
        )
        with context.database.transaction() as connection:
            snapshots.save(connection, group, refit, replacing)

    def _next_due(self) -> tuple[Group, Stamp | None] | None:
        with self._context.database.read() as connection:
            versions, stamps = groups.label_versions(connection), snapshots.stamps(connection)
        for group in sorted(versions, key=lambda g: stamps[g].version if g in stamps else 0):
            stamp = stamps.get(group)
            if not stamp or stamp.label_version != versions[group] or self._stale(group, stamp):
                return group, stamp
        return None

    def _stale(self, group: Group, stamp: Stamp) -> bool:
        now, interval = self._context.clock(), self._context.settings.calibration.refit_interval
        # A snapshot from before this process started may be for other settings.
        if stamp.fitted_at < self._started or now - stamp.fitted_at >= _IDLE_INTERVAL:
            return True
        if now - max(stamp.fitted_at, self._quiet.get(group, stamp.fitted_at)) < interval:
            return False
        with self._context.database.read() as connection:
            last = traffic.last_received(connection, group)
        # An answer is stamped before it commits, so look back a little further than the refit.
        if last and last > stamp.fitted_at - interval / 2:
            return True
        self._quiet[group] = now
        return False
