"""The trouble score: what the signals found in an answer, on a scale that never moves.

Doubt cannot compare two periods. It is set against what is usual at the time, so it returns to
normal as a fault becomes usual, and labels change its meaning.
"""

from collections.abc import Collection, Iterator

import numpy as np

from sidecar.calibration.comparison.sample import AnswerSample, rows_by_name
from sidecar.calibration.features import falls_with_doubt, measure_of
from sidecar.calibration.traffic import Floats, Mask, Traffic
from sidecar.config.flag import Bounds, ThresholdSettings
from sidecar.signals.comparable import FINDING_WEIGHTS, TURNS
from sidecar.signals.registry import FREE_SIGNALS

_PAST_THRESHOLD = 0.5  # The weight of a score that is past its threshold, as of a grave finding.
# A signal is lopsided when one side has it for this share, and the other for far less.
_OFTEN_MEASURED = 0.25
_FAR_LESS = 0.2


def trouble_scores(
    sample: AnswerSample, thresholds: ThresholdSettings, left_out: Collection[str] = ()
) -> tuple[Floats, Floats]:
    """Each row's score from 0 to 1, and its weight, which is 0 where nothing was measured."""
    total, measured = np.zeros(len(sample)), np.zeros(len(sample), dtype=bool)
    for name, part in _parts(sample, thresholds):
        if name not in left_out:
            total += part
            if name != TURNS:
                measured |= ~np.isnan(_values(sample.traffic, name))
    return 1 - np.exp(-total), sample.traffic.mass * measured


def lopsided(a: Traffic, b: Traffic, thresholds: ThresholdSettings) -> list[str]:
    """The signals that only one side has, or has in another version. Missing is not clean."""
    counted, found = {*_weights(thresholds), *_bounds(thresholds)}, set()
    for feature in {*a.features, *b.features}:
        if measure_of(feature) in counted:
            less, more = sorted(side.share(_is_free(side, feature)) for side in (a, b))
            if more >= _OFTEN_MEASURED and less < _FAR_LESS * more:
                found.add(measure_of(feature))
    return sorted(found)


def _parts(sample: AnswerSample, thresholds: ThresholdSettings) -> Iterator[tuple[str, Floats]]:
    found, none = rows_by_name(sample.findings), np.zeros(len(sample), dtype=bool)
    for name, weight in _weights(thresholds).items():
        if name == TURNS:
            yield name, weight * np.log2((1 + sample.turn) / 2)
        else:
            codes = FREE_SIGNALS[name].findings
            yield name, weight * np.logical_or.reduce([found.get(code, none) for code in codes])
    for name, (below, above) in _bounds(thresholds).items():
        values = _values(sample.traffic, name)
        yield name, np.where((values < below) | (values > above), _PAST_THRESHOLD, 0.0)


def _weights(thresholds: ThresholdSettings) -> dict[str, float]:
    """Of the free signals that are not switched off."""
    weights = FINDING_WEIGHTS | {TURNS: FREE_SIGNALS[TURNS].weight}
    return {
        name: each for name, each in weights.items() if thresholds.free.get(name, 0) is not None
    }


def _bounds(thresholds: ThresholdSettings) -> dict[str, tuple[float, float]]:
    """The calm range of each of the papers' scores, and of each own signal that has one."""
    scores = {
        name: Bounds(below=limit) if falls_with_doubt(name) else Bounds(above=limit)
        for name, limit in thresholds.active.items()
    }
    return {
        name: (
            -np.inf if each.below is None else each.below,
            np.inf if each.above is None else each.above,
        )
        for name, each in (scores | thresholds.own).items()
    }


def _values(traffic: Traffic, measure: str) -> Floats:
    values = np.full(len(traffic), np.nan)
    for feature in traffic.variants(measure):
        values = np.where(_is_free(traffic, feature), traffic.column(feature), values)
    return values


def _is_free(traffic: Traffic, feature: str) -> Mask:
    """Resampled values do not count, since doubt and the budget chose which answers have them."""
    has = traffic.has([feature])
    return has & ~traffic.bought[feature] if feature in traffic.bought else has
