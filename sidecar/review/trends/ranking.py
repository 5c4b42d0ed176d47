"""Ranks services by the trouble that they are in now."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Literal

from sidecar.calibration.comparison.results import SeenValue, ServiceComparison, ServiceTrend
from sidecar.calibration.results import GroupReport
from sidecar.review.trends.releases import WATCHED
from sidecar.store.trends import ServiceState, StoredTrend

# In the order of their rank. A service that is better, or steady, may still be the most wrong.
Standing = Literal["worse", "over target", "silent", "steady", "better", "unknown", "retired"]
_RANKS: dict[Standing, int] = {"worse": 0, "over target": 1, "silent": 2, "retired": 4}

_LEAST_SILENCE = timedelta(hours=1)
_PAUSES_OF_SILENCE = 2
_LEAST_TO_CALL_STEADY = 60
_WORTH_SAYING = timedelta(minutes=2)
_NEAR_A_RELEASE = timedelta(minutes=30)
_FEW = 5


@dataclass(frozen=True)
class RankedService:
    name: str
    newest: datetime
    trend: ServiceTrend | None
    silent: bool
    retired: bool  # It has been silent for longer than the calibration window.
    over_target: GroupReport | None
    as_of: datetime | None  # When its trend was worked out, if that is behind.

    @cached_property
    def evidence(self) -> ServiceComparison | None:
        """A change or a new release that is clear: the worse first, and labels before signals."""
        if self.trend is None:
            return None
        found = (self.trend.change, *self.trend.new_releases)
        clear = (each for each in found if each and each.verdict != "unclear")
        return min(
            clear, key=lambda each: (each.verdict != "worse", each.basis != "labels"), default=None
        )

    @cached_property
    def standing(self) -> Standing:
        if self.retired:
            return "retired"
        if self.evidence and self.evidence.verdict == "worse":
            return "worse"
        if self.over_target:
            return "over target"
        if self.silent:
            return "silent"
        if self.evidence:
            return "better"
        is_known = self.trend and self.trend.trouble_score.estimate is not None
        is_known = is_known and self.trend and self.trend.answers >= _LEAST_TO_CALL_STEADY
        return "steady" if is_known else "unknown"

    @property
    def release_at_change(self) -> SeenValue | None:
        """One that began about when a change over time did."""
        change = self.evidence
        if not (self.trend and change and change.by == "time"):
            return None
        reach = max((change.b.until - change.b.since) * _vagueness(change), _NEAR_A_RELEASE)
        near = (each for each in self.trend.releases if abs(each.first - change.b.since) <= reach)
        return min(
            near,
            key=lambda each: (WATCHED.index(each.by), abs(each.first - change.b.since)),
            default=None,
        )


def _vagueness(change: ServiceComparison) -> float:
    """How far off its moment may be, as a share of the time since.

    A change of d standard deviations is placed to within about 11 / d² answers, and the margin
    of its difference is about the root of 11 standard errors. Even a large one is a few off.
    """
    size, low, high = (
        each or 0.0
        for each in (change.difference.estimate, change.difference.low, change.difference.high)
    )
    before = change.a.answers / (change.a.answers + change.b.answers)
    count = change.b.labels if change.basis == "labels" else change.b.conversations
    return min(max(before * ((high - low) / (2 * size)) ** 2 + _FEW / count, 0.1), 0.5)


def ranked(
    trends: Mapping[str, tuple[ServiceState, StoredTrend | None]],
    reports: Sequence[GroupReport],
    now: datetime,
    window: timedelta,
) -> list[RankedService]:
    over = {report.service: report for report in reports if is_over_target(report)}
    services = []
    for name, (state, stored) in trends.items():
        trend, newest = stored.trend if stored else None, state.newest or now
        pause = trend.longest_pause if trend else None
        # One answer from a clock that is far ahead must not hide a silence.
        last = min(newest, state.last_received or newest)
        silent = pause is not None and now - last > max(
            _PAUSES_OF_SILENCE * timedelta(seconds=pause), _LEAST_SILENCE
        )
        retired = now - newest > window
        is_behind = stored and stored.state != state and now - stored.computed_at > _WORTH_SAYING
        as_of = stored.computed_at if stored and is_behind else None
        services.append(
            RankedService(
                name, last if silent else newest, trend, silent, retired, over.get(name), as_of
            )
        )
    return sorted(services, key=_order)


def is_over_target(report: GroupReport) -> bool:
    target, low = report.threshold.target_error_rate, report.unflagged_error_rate.low
    return bool(target and low is not None and low > target)


def _order(service: RankedService) -> tuple[object, ...]:
    """By what is sure: the low end of an interval, so that a handful of answers tops no list."""
    trend, worse = service.trend, service.evidence if service.standing == "worse" else None
    return (
        _RANKS.get(service.standing, 3),
        bool(worse and worse.basis != "labels"),
        -(worse.difference.low or 0) if worse else 0,
        -max(trend.error_rate.low or 0, _unlabelled_trouble(trend)) if trend else 0,
        service.name,
    )


def _unlabelled_trouble(trend: ServiceTrend) -> float:
    return (trend.trouble_score.low or 0) if trend.error_rate.estimate is None else 0
