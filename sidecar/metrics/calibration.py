"""The gauges of each service's and model's latest calibration."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from sidecar.calibration.features import DOUBT, RISK
from sidecar.calibration.results import Drift, GroupReport, ScoreFigures
from sidecar.domain.scores import MEASURES
from sidecar.metrics import catalog
from sidecar.metrics.gauges import Figure, known
from sidecar.metrics.limits import LabelLimits
from sidecar.signals.registry import RUN_SIGNALS

_MAIN_SCORES = (*MEASURES, DOUBT, RISK)


def calibration_figures(
    reports: Iterable[tuple[GroupReport, datetime]], limits: LabelLimits
) -> Iterator[Figure]:
    """Estimates cannot be added up under an overflow value, so the least labelled are left out.

    The free signals' AUROCs take only the room that the groups' main figures leave.
    """
    admitted = []
    room, omitted = limits.series_for("calibration"), 0
    for report, fitted_at in sorted(reports, key=lambda each: _importance(each[0]), reverse=True):
        group = (report.service, report.model or "")
        figures = list(known(_of_group(report, fitted_at)))
        if len(figures) > room or limits.admit(catalog.GROUP, group) != group:
            omitted += 1
            continue
        room -= len(figures)
        admitted.append((group, report))
        yield from ((metric, group + labels, value) for metric, labels, value in figures)
    for group, report in admitted:
        aurocs = _most_labelled(each for each in report.scores if each.score in RUN_SIGNALS)
        varying = [each for each in aurocs if each.ks_statistic]
        if len(varying) <= room:
            room -= len(varying)
            yield from ((catalog.AUROC, (*group, each.score), each.auroc) for each in varying)
    yield catalog.OMITTED_GROUPS, (), omitted


def _importance(report: GroupReport) -> tuple[int, int]:
    return report.n_correct + report.n_incorrect, report.answers


def _of_group(report: GroupReport, fitted_at: datetime) -> Iterator[Figure]:
    yield catalog.FITTED_AT, (), fitted_at.timestamp()
    yield catalog.LABELLED, ("correct",), report.n_correct
    yield catalog.LABELLED, ("incorrect",), report.n_incorrect
    for among, rate in (("all", report.error_rate), ("unflagged", report.unflagged_error_rate)):
        if rate.estimate is not None:
            yield catalog.ERROR_RATE, (among,), rate.estimate
            yield catalog.ERROR_RATE_LOW, (among,), rate.low
            yield catalog.ERROR_RATE_HIGH, (among,), rate.high
    yield catalog.CALIBRATION_ERROR, (), report.probability.calibration_error
    yield catalog.TARGET_ERROR_RATE, (), report.threshold.target_error_rate
    yield catalog.LABELS_NEEDED, (), report.threshold.labels_needed
    for (state,) in catalog.THRESHOLD_STATE.known:
        yield catalog.THRESHOLD_STATE, (state,), state == report.threshold.state
    yield from _of_scores(each for each in report.scores if each.score in _MAIN_SCORES)
    yield from _of_drift(report.drift)
    for worth in report.methods:
        yield catalog.METHOD_GAIN, (worth.method,), worth.gain.estimate
        yield catalog.TOKENS_PER_ERROR, (worth.method,), worth.tokens_per_error.estimate
    if report.judge:
        yield catalog.JUDGE_AGREEMENT, ("correct",), report.judge.on_right.estimate
        yield catalog.JUDGE_AGREEMENT, ("incorrect",), report.judge.on_wrong.estimate


def _most_labelled(scores: Iterable[ScoreFigures]) -> Iterable[ScoreFigures]:
    """Each score by its first method."""
    first: dict[str, ScoreFigures] = {}
    for figures in scores:
        first.setdefault(figures.score, figures)
    return first.values()


def _of_scores(scores: Iterable[ScoreFigures]) -> Iterator[Figure]:
    for figures in _most_labelled(scores):
        yield catalog.AUROC, (figures.score,), figures.auroc
        if figures.auroc_interval:
            yield catalog.AUROC_LOW, (figures.score,), figures.auroc_interval[0]


def _of_drift(drift: Drift) -> Iterator[Figure]:
    """Of a score that is made by several methods, the one that moved most is shown."""
    main = (each for each in drift.scores if each.score in _MAIN_SCORES)
    ranked = sorted(main, key=lambda each: (each.drifted, each.distance))
    for name, worst in {each.score: each for each in ranked}.items():
        yield catalog.DRIFT_DISTANCE, (name,), worst.distance
        yield catalog.DRIFTED, (name,), worst.drifted
    yield catalog.DRIFTED, ("p_correct",), drift.calibration_drifted
