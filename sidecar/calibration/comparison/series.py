"""A service's error rate and trouble score over time, as points with intervals."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sidecar.calibration.comparison.intervals import labelled_error_rate, means_of
from sidecar.calibration.comparison.judging import moment
from sidecar.calibration.comparison.results import TrendPoint
from sidecar.calibration.comparison.sample import AnswerSample
from sidecar.calibration.comparison.trouble import trouble_scores
from sidecar.calibration.results import Estimate
from sidecar.calibration.traffic import Floats, Mask
from sidecar.config.flag import ThresholdSettings

_MOST_POINTS = 12
_LEAST_BEHIND_A_POINT = 25


def error_rate_points(sample: AnswerSample, change: float | None) -> tuple[TrendPoint, ...]:
    return _points(
        sample.traffic.time,
        sample.traffic.labelled,
        change,
        lambda rows: labelled_error_rate(sample.where(rows)),
    )


def trouble_points(
    sample: AnswerSample, change: float | None, thresholds: ThresholdSettings
) -> tuple[TrendPoint, ...]:
    scores, weights = trouble_scores(sample, thresholds)
    return _points(
        sample.traffic.time,
        weights > 0,
        change,
        lambda rows: means_of([(sample, scores, weights * rows)])[0],
    )


def _points(
    time: Floats, counted: Mask, change: float | None, figure: Callable[[Mask], Estimate]
) -> tuple[TrendPoint, ...]:
    if not counted.any():
        return ()
    points = []
    for start, end in pairwise(_edges(np.sort(time[counted]), change)):
        rows = (time >= start) & (time < end)
        own = time[rows & counted]
        match figure(rows):
            case Estimate(float(value), float(low), float(high)):
                times = moment(own.min()), moment(own.max()), moment(float(own.mean()))
                points.append(TrendPoint(*times, len(own), value, low, high))
    return tuple(points)


def _edges(times: Floats, change: float | None) -> list[float]:
    """Stretches of equal length, joined until each holds enough. None straddles the change."""
    first, last = float(times[0]), float(times[-1])
    fixed = [first, *([change] if change and first < change <= last else []), last + 1e-3]
    even = np.linspace(first, last, _MOST_POINTS + 1)
    edges = [first]
    for start, end in pairwise(fixed):
        for edge in even[(even > start) & (even < end)]:
            held = np.diff(np.searchsorted(times, [edges[-1], edge, end]))
            if held.min() >= _LEAST_BEHIND_A_POINT:
                edges.append(float(edge))
        edges.append(end)
    return edges
