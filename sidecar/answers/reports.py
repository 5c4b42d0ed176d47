"""Answers questions about calibration from the database alone, so any replica gives the same."""

import difflib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, partial

from msgspec.structs import replace

from sidecar.calibration.features import DOUBT, RISK, RISK_FEATURE
from sidecar.calibration.figures import calibrate
from sidecar.calibration.report import compare, group_report, reported_measures
from sidecar.calibration.results import Calibration, GroupReport, Query, Report
from sidecar.calibration.risk import ENOUGH_ALONE, Risk, learn
from sidecar.calibration.traffic import Traffic, join
from sidecar.config.settings import Settings
from sidecar.domain.answer import Group
from sidecar.domain.errors import InvalidInputError, NotFoundError
from sidecar.signals.registry import SIGNALS
from sidecar.store import groups, snapshots
from sidecar.store import traffic as traffic_store
from sidecar.store.database import Database

MAX_GROUPS = 50
_MIN_SAMPLE = 500
_WORTH_CACHING = 2000  # Rows. A smaller window is read again for every question.
_CACHED_WINDOWS = 8
_MAX_LENDERS = 20
_LENDER_SAMPLE = 250


@dataclass(frozen=True)
class CalibrationWindow:
    traffic: Traffic
    labels: traffic_store.Labels
    state: tuple[int, datetime | None, int]  # Label version, last receipt and sample size.
    read_at: datetime
    lenders: Callable[[], list[Traffic]]  # Reads the service's other models.

    @property
    def may_borrow(self) -> bool:
        return len(self.traffic) > 0 and len(self.labels.rows) < ENOUGH_ALONE

    @cached_property
    def risk(self) -> Risk:
        return learn(self.traffic, self.lenders() if self.may_borrow else ())


class Reports:
    def __init__(
        self, database: Database, settings: Settings, clock: Callable[[], datetime]
    ) -> None:
        self._database = database
        self._settings = settings
        self._clock = clock
        self._windows: dict[Group, CalibrationWindow] = {}
        self._reading = threading.Lock()  # Those who ask together share one read.

    def calibration(self, query: Query) -> Calibration:
        matching = self._groups(query.service, query.model)
        found = matching[:MAX_GROUPS]
        size = max(self._settings.calibration.sample_size // max(len(found), 1), _MIN_SAMPLE)
        # No group has an empty service, so that one gives an empty table.
        windows = [self.window(group, size) for group in sorted(found) or [("", "")]]
        _check_score(query.score, [window.traffic for window in windows])
        # The risk also narrows the error rate, which must be the same as in the report.
        parts = [w.traffic.with_feature(RISK_FEATURE, w.risk.values) for w in windows]
        no_risk = windows[0].risk.reason if query.score == RISK else None
        result = calibrate(join(parts), query, self._settings.calibration.min_class_labels, no_risk)
        if len(found) == len(matching):
            return result
        cut = f"only the {len(found)} of {len(matching):,} groups with most feedback are counted"
        return replace(result, warnings=(*result.warnings, cut))

    def report(
        self,
        service: str | None = None,
        model: str | None = None,
        models: tuple[str, str] | None = None,
    ) -> Report:
        """With `models`, only those two, and their differences in each service that has both."""
        found = [
            group for group in self._groups(service, model) if not models or group[1] in models
        ]
        reports = list(filter(None, map(self._group_report, found[:MAX_GROUPS])))
        reports.sort(key=lambda report: -(report.n_correct + report.n_incorrect))
        pairs = _pairs(reports, models) if models else []
        return Report(
            since=self._clock() - self._settings.calibration.window,
            groups=tuple(reports),
            groups_left_out=len(found[MAX_GROUPS:]),
            comparisons=tuple(compare(*pair) for pair in pairs),
        )

    def window(self, group: Group, sample_size: int | None = None) -> CalibrationWindow:
        """The group's recent answers, with every label that was stored before this call."""
        limits = self._settings.calibration
        size = min(sample_size or limits.sample_size, limits.sample_size)
        with self._reading, self._database.read() as connection:
            now = self._clock()
            version = groups.label_version(connection, group)
            state = (version, traffic_store.last_received(connection, group), size)
            window = self._windows.pop(group, None)
            if not window or window.state != state or now - window.read_at > limits.refit_interval:
                since = traffic_store.window_start(connection, now - limits.window)
                known = window.labels if window else None
                labels = traffic_store.read_labels(
                    connection, group, since, limits.max_labels, known
                )
                rows = traffic_store.read(connection, group, since, labels, size)
                window = CalibrationWindow(
                    rows, labels, state, now, partial(self._lenders, group, since)
                )
            if len(window.traffic) >= _WORTH_CACHING:
                self._windows[group] = window
            if len(self._windows) > _CACHED_WINDOWS:
                del self._windows[next(iter(self._windows))]
        return window

    def forget(self) -> None:
        """For a change of unlabelled answers, which no version shows."""
        with self._reading:
            self._windows.clear()

    def _lenders(self, group: Group, since: datetime) -> list[Traffic]:
        """The newest labels of the service's other models, each with a sample of its traffic."""
        others = [each for each in self._groups(group[0], None) if each != group]
        found, wanted = [], ENOUGH_ALONE
        with self._database.read() as connection:
            for other in others[:_MAX_LENDERS]:
                labels = traffic_store.read_labels(connection, other, since, wanted)
                if len(labels.rows):
                    found.append(
                        traffic_store.read(connection, other, since, labels, _LENDER_SAMPLE)
                    )
                if not (wanted := wanted - len(labels.rows)):
                    break
        return found

    def _groups(self, service: str | None, model: str | None) -> list[Group]:
        """Those with most feedback first."""
        with self._database.read() as connection:
            versions = groups.label_versions(connection)
        found = (g for g in versions if service in (None, g[0]) and model in (None, g[1]))
        return sorted(found, key=lambda group: (-versions[group], group))

    def _group_report(self, group: Group) -> GroupReport | None:
        window = self.window(group)
        if not len(window.traffic):
            return None
        with self._database.read() as connection:
            progress = snapshots.progress_of(connection, group)
        return group_report(group, window.traffic, window.risk, progress, self._settings)


def _check_score(score: str | None, parts: list[Traffic]) -> None:
    """A team's own signal is known by the answers that have it."""
    known = [RISK, DOUBT, *SIGNALS]
    if score is None or score in known:
        return
    known += sorted({name for part in parts for name in reported_measures(part)} - {*known})
    if score not in known:
        nearest = difflib.get_close_matches(score[:100], known, n=1)
        hint = f"did you mean {nearest[0]}? Use" if nearest else "use"
        raise InvalidInputError(
            f"there is no score {score[:100]!r}; {hint} one of {', '.join(known)}"
        )


def _pairs(
    reports: list[GroupReport], models: tuple[str, str]
) -> list[tuple[GroupReport, GroupReport]]:
    """Within each service; or across two, when each model has a service to itself."""
    first, second = ([report for report in reports if report.model == model] for model in models)
    for model, found in zip(models, (first, second), strict=True):
        if not found:
            raise NotFoundError(f"the window has no answers of the model {model[:200]!r}")
    pairs = [(a, b) for a in first for b in second if a.service == b.service]
    return pairs or [(first[0], second[0])]
