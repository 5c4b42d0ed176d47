"""Chooses and scales the numbers that the risk model reads. It looks at no label's value."""

import numpy as np
from scipy.special import logit

from sidecar.calibration.features import DOUBT_FEATURE, is_own, measure_of
from sidecar.calibration.model import MAX_DEVIATIONS, Input, rescaling
from sidecar.calibration.traffic import Floats, Mask, Traffic
from sidecar.signals.registry import RUN_SIGNALS

_MIN_LABELS = 10  # That have a feature, before it is an input.
_MIN_ON_EACH_SIDE = 5  # Labels with a feature and without, before its absence is an input.
_ROWS_TO_SCALE_BY = 2000
# A rare event has a tiny deviation. Dividing by that would let two labels give it a huge effect.
_LEAST_SPREAD = {"count": 0.5, "share": 0.15, "nats": 0.15}
_LEAST_OWN_SPREAD = 0.15
_LEAST_DOUBT_SPREAD = 0.5
_FURTHEST_OWN = 3.0  # Further values would set the spread, and shrink all others to nothing.


def inputs_for(traffic: Traffic, examples: Mask) -> list[Input]:
    """A value for each feature that enough examples have, then each distinct way to be missing."""
    values = []
    absences: dict[bytes, Input] = {}
    for feature, column in sorted(traffic.features.items()):
        missing = np.isnan(column[examples])
        if (~missing).sum() < _MIN_LABELS:
            continue
        values.append(_scaled(feature, column[~np.isnan(column)]))
        if missing.sum() >= _MIN_ON_EACH_SIDE:
            rarer = Input(feature, "missing" if missing.mean() < 0.5 else "present")
            absences.setdefault((missing ^ missing[0]).tobytes(), rarer)
    return [*values, *absences.values()]


def numbers(each: Input, column: Floats) -> Floats:
    """`Input.of` for many answers at once."""
    missing = np.isnan(column)
    if each.form in ("missing", "present"):
        return np.asarray(missing == (each.form == "missing"), dtype=float)
    result = np.zeros(len(column))
    distance = _distance(_rescaled(each.feature, column[~missing]), each.centre, each.unit)
    least = 0.0 if each.form == "upper" else -MAX_DEVIATIONS
    result[~missing] = np.clip(distance / each.spread, least, MAX_DEVIATIONS)
    return result


def _scaled(feature: str, values: Floats) -> Input:
    values = _rescaled(feature, values[:: -(-len(values) // _ROWS_TO_SCALE_BY)])
    centre = float(np.quantile(values, 0.5, method="lower"))
    unit, least = None, 0.0
    if is_own(measure_of(feature)):
        halves = np.abs(values / 2 - centre / 2)  # The whole of a difference may overflow.
        typical = np.quantile(halves[halves > 0], 0.5, method="lower") if halves.any() else 1.0
        unit, least = 4 * min(float(typical), 1e307), _LEAST_OWN_SPREAD
    elif np.mean(values == centre) < 0.5:
        centre = float(_trimmed(values).mean())
    if feature == DOUBT_FEATURE:
        least = _LEAST_DOUBT_SPREAD
    elif signal := RUN_SIGNALS.get(measure_of(feature)):
        least = _LEAST_SPREAD[signal.unit]
    distance = _distance(values, centre, unit)
    if unit:
        distance = np.clip(distance, -_FURTHEST_OWN, _FURTHEST_OWN)
    spreads = (max(float(each.std()), least) for each in (_trimmed(distance), distance))
    return Input(feature, "value", centre, next((s for s in spreads if s > 1e-9), 1.0), unit)


def _trimmed(values: Floats) -> Floats:
    """Without the pull of the furthest hundredth at each end."""
    low, high = (
        np.quantile(values, 0.01, method="higher"),
        np.quantile(values, 0.99, method="lower"),
    )
    return np.clip(values, low, high)


def _distance(values: Floats, centre: float, unit: float | None) -> Floats:
    with np.errstate(over="ignore"):
        return np.arcsinh((values - centre) / unit) if unit else values - centre


def _rescaled(feature: str, values: Floats) -> Floats:
    if feature == DOUBT_FEATURE:  # Every answer has another, so `log_odds_of` would be slow.
        return np.asarray(logit(np.clip(2 * values % 1, 1e-9, 1 - 1e-9)))
    if (rescale := rescaling(feature)) is None:
        return values
    distinct, position = np.unique(values, return_inverse=True)
    return np.array([rescale(value) for value in distinct.tolist()], dtype=float)[position]
