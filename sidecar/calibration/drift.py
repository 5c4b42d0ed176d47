"""Whether the newest answers differ from the rest of the window."""

import numpy as np

from sidecar.calibration.features import measure_of
from sidecar.calibration.model import Z95
from sidecar.calibration.results import Drift, Estimate, ScoreDrift
from sidecar.calibration.separation import Labelled, ks_test
from sidecar.calibration.traffic import Floats, Mask, Traffic
from sidecar.calibration.weights import weigh

RECENT = 500  # Answers or labels, and never more than a quarter of them.
_MIN_ON_EACH_SIDE = 50
# Drift is tested at every refit, so it must be both large and far beyond chance.
_MIN_DISTANCE = 0.15
_MAX_PVALUE = 1e-4
_MIN_GAP = 0.03
_MIN_DEVIATIONS = 3.3


def drift(traffic: Traffic, features: list[str], risk: Floats) -> Drift:
    scores = tuple(filter(None, (_score_drift(traffic, feature) for feature in features)))
    few = f"needs {4 * _MIN_ON_EACH_SIDE} answers with one score, given at different times"
    gap, drifted = _calibration_drift(traffic, risk)
    return Drift(scores, None if scores else few, gap, drifted)


def _newest(time: Floats, mass: Floats) -> Mask | None:
    """The recent rows; None when either side would be too small."""
    if len(time) < 2 * _MIN_ON_EACH_SIDE:
        return None
    order = np.argsort(-time, kind="stable")
    last = np.searchsorted(np.cumsum(mass[order]), min(RECENT, mass.sum() / 4))
    for recent in (time >= time[order[last]], time > time[order[last]]):
        if min(recent.sum(), (~recent).sum()) >= _MIN_ON_EACH_SIDE:
            return np.asarray(recent)
    return None


def _score_drift(traffic: Traffic, feature: str) -> ScoreDrift | None:
    usable = traffic.only(feature).unselected(feature)
    recent = _newest(usable.time, usable.mass)
    if recent is None:
        return None
    distance, pvalue = ks_test(Labelled(usable.column(feature), recent, usable.mass), exact=False)
    drifted = distance >= _MIN_DISTANCE and pvalue <= _MAX_PVALUE
    return ScoreDrift(measure_of(feature), distance, pvalue, drifted)


def _calibration_drift(traffic: Traffic, risk: Floats) -> tuple[Estimate, bool | None]:
    """Errors beyond the held-out risk, on the newest labelled answers minus on the others."""
    rows = traffic.labelled & ~np.isnan(risk)
    recent = _newest(traffic.time[rows], np.ones(rows.sum()))
    if recent is None:
        reason = f"needs p_correct and {4 * _MIN_ON_EACH_SIDE} labels on answers of different times"
        return Estimate(reason=reason), None
    weights, wrong, foreseen = weigh(traffic, risk).weights[rows], traffic.wrong[rows], risk[rows]
    (now, now_variance), (before, before_variance) = (
        _excess(wrong[side], foreseen[side], weights[side]) for side in (recent, ~recent)
    )
    gap, deviation = now - before, float(np.sqrt(now_variance + before_variance))
    drifted = abs(gap) >= max(_MIN_GAP, _MIN_DEVIATIONS * deviation)
    return Estimate(gap, gap - Z95 * deviation, gap + Z95 * deviation), drifted


def _excess(wrong: Floats, risk: Floats, weights: Floats) -> tuple[float, float]:
    """The mean residual, with the larger of its observed and its foreseen variance."""
    shares = weights / weights.sum()
    mean = float(shares @ (wrong - risk))
    spreads = ((wrong - risk - mean) ** 2, risk * (1 - risk))
    return mean, max(float(shares**2 @ spread) for spread in spreads)
