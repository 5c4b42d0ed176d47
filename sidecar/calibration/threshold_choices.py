"""The threshold of a score for each review rate, and what it would have flagged."""

import numpy as np

from sidecar.calibration.results import ThresholdChoice
from sidecar.calibration.separation import Labelled
from sidecar.calibration.traffic import Floats, totals

_REVIEW_RATES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_MOST_DIGITS = 12


def threshold_choices(
    values: Floats, mass: Floats, labels: Labelled | None, sign: int
) -> tuple[ThresholdChoice, ...]:
    """`sign` is -1 for a score that flags below its threshold.

    Equal values are flagged together, so a rate may have no threshold, or that of a lower rate.
    """
    distinct, place = np.unique(sign * values, return_inverse=True)
    if len(distinct) < 2:
        return ()
    beyond = np.cumsum(totals(place, mass)[::-1])[::-1][1:]  # The answers past each value.
    choices: dict[int, ThresholdChoice] = {}
    for rate in _REVIEW_RATES:
        last_calm = int(np.searchsorted(-beyond, -rate * mass.sum() * (1 + 1e-9)))
        if last_calm == len(beyond) or last_calm in choices:
            continue
        limit = _short_between(float(distinct[last_calm]), float(distinct[last_calm + 1]))
        flagged = float(beyond[last_calm])
        choices[last_calm] = ThresholdChoice(
            rate,
            sign * limit + 0.0,  # Never -0.0.
            flagged / float(mass.sum()),
            round(flagged),
            *_errors(labels, limit, sign),
        )
    return tuple(choices.values())


def _short_between(calm: float, flagged: float) -> float:
    """The number with fewest digits that parts the two, so that it can be typed."""
    if calm.is_integer() and flagged.is_integer():
        return calm
    middle = calm / 2 + flagged / 2
    fallback = middle if calm < middle < flagged else calm  # Nothing lies between neighbours.
    rounded = (round(middle, digits) for digits in range(_MOST_DIGITS))
    return next((each for each in rounded if calm < each < flagged), fallback)


def _errors(labels: Labelled | None, limit: float, sign: int) -> tuple[float | None, float | None]:
    if labels is None:
        return None, None
    weights = labels.weights * (sign * labels.values > limit)
    if not weights.any():
        return None, None
    wrong = float(weights[labels.wrong].sum())
    # Summed in parts, so that all of something is exactly 1 and is not shown as ">99.9%".
    missed = float((labels.weights - weights)[labels.wrong].sum())
    right = float(weights[~labels.wrong].sum())
    return wrong / (wrong + missed), wrong / (wrong + right)
