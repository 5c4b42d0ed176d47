"""Refits each group when its labels or its traffic changed."""

import math
import time
from datetime import datetime, timedelta

from sidecar.answers.context import Context
from sidecar.calibration import Fitted
from sidecar.calibration.report import group_report
from sidecar.calibration.targets import advance
from sidecar.domain.answer import Group
from sidecar.store import groups, snapshots, traffic
from sidecar.store.snapshots import Refit, SnapshotVersion

# Refits take at most this share of a core, beyond a burst, so that they never crowd out ingest.
_CORE_SHARE = 0.2
_BURST_SECONDS = 2.0
# Answers leave the window even when none arrive.
_IDLE_INTERVAL = timedelta(hours=1)
_RETRY_AFTER = timedelta(seconds=15)


class Calibrator:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._rest_until = -math.inf
        self._followed_labels = False  # Whether the last refit was for a change of labels.
        self._failed: dict[Group, datetime] = {}
        self._refitted: dict[Group, datetime] = {}  # A refit that changes nothing saves nothing.
        # The other models' labels at a group's last refit; None when it needs none of them.
        self._lent: dict[Group, int | None] = {}
        self._quiet: dict[Group, datetime] = {}  # When a group was last seen with no new traffic.

    def step(self) -> bool:
        """Refit the group that is next, and say whether there was one."""
        if time.monotonic() < self._rest_until:
            return False
        with self._context.database.exclusive("calibrate") as ours:
            due = self._next_due() if ours else None
            if due is None:
                return False
            self._paced_refit(*due)
        return True

    def _paced_refit(self, group: Group, replacing: SnapshotVersion | None) -> None:
        began = time.thread_time()
        # A group whose refit fails must not keep the others from theirs.
        self._failed[group] = self._context.clock()
        try:
            self.refit(group, replacing)
            self._refitted[group] = self._failed.pop(group)
        finally:
            saved_up = max(self._rest_until, time.monotonic() - _BURST_SECONDS / _CORE_SHARE)
            self._rest_until = saved_up + (time.thread_time() - began) / _CORE_SHARE

    def refit(self, group: Group, replacing: SnapshotVersion | None) -> bool:
        """Compute with no transaction open, then save in a short one, unless another was first."""
        context, settings = self._context, self._context.settings
        with context.database.read() as connection:
            progress = snapshots.progress_of(connection, group)
            lent = _lent_version(group, groups.label_versions(connection))
        window, now = context.reports.window(group), context.clock()
        rows, risk = window.traffic, window.risk
        self._lent[group] = lent if window.may_borrow else None
        period = settings.calibration.window.total_seconds()
        flag = settings.flag.of(group[0])
        progress = advance(progress, rows, risk, flag, now.timestamp(), period)
        report = group_report(group, rows, risk, progress, settings) if len(rows) else None
        worths = report.methods if report else ()
        refit = Refit(
            label_version=window.labels.version,
            fitted_at=now,
            fitted=Fitted(
                gate=progress.gate,
                uncalibrated=risk.reason,
                model=risk.model,
                labels=risk.labels,
                idle_methods=tuple(each.method for each in worths if each.verdict == "not earned"),
            ),
            progress=progress,
            report=report,
        )
        with context.database.transaction() as connection:
            return snapshots.save(connection, group, refit, replacing)

    def _next_due(self) -> tuple[Group, SnapshotVersion | None] | None:
        with self._context.database.read() as connection:
            versions, stamps = groups.label_versions(connection), snapshots.stamps(connection)
        retry_before = self._context.clock() - _RETRY_AFTER
        ready = [
            group for group in versions if self._failed.get(group, retry_before) <= retry_before
        ]
        ready.sort(key=lambda group: stamps[group].version if group in stamps else 0)
        relabelled = {
            g for g in ready if versions[g] != (stamps[g].label_version if g in stamps else 0)
        }
        # New labels jump the queue, but only every other time, so that they starve no group.
        if not self._followed_labels:
            ready.sort(key=lambda group: group not in relabelled)
        self._followed_labels = False
        for group in ready:
            stamp = stamps.get(group)
            if not stamp or group in relabelled or self._stale(group, stamp, versions):
                self._followed_labels = group in relabelled
                return group, stamp
        return None

    def _stale(self, group: Group, stamp: SnapshotVersion, versions: dict[Group, int]) -> bool:
        now, interval = self._context.clock(), self._context.settings.calibration.refit_interval
        # A snapshot from before this process started may be for other settings.
        if group not in self._refitted:
            return True
        fitted_at = max(stamp.fitted_at, self._refitted[group])
        if now - fitted_at >= _IDLE_INTERVAL:
            return True
        if now - max(fitted_at, self._quiet.get(group, fitted_at)) < interval:
            return False
        if self._lent[group] not in (None, _lent_version(group, versions)):
            return True
        with self._context.database.read() as connection:
            last = traffic.last_received(connection, group)
        # An answer is stamped before it commits, so look back a little further than the refit.
        if last and last > fitted_at - interval / 2:
            return True
        self._quiet[group] = now
        return False


def _lent_version(group: Group, versions: dict[Group, int]) -> int:
    """It rises whenever a label of another of the service's models changes."""
    return sum(each for other, each in versions.items() if other[0] == group[0] and other != group)
