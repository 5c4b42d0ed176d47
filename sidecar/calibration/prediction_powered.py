"""Narrows an error rate with predictors that unlabelled answers have too.

This is prediction-powered inference, which survey statistics calls a regression estimator. Where
the labelled answers happen to look riskier than the rest, the rate is lowered by as much as the
labels show that to matter. A predictor that says nothing gets a coefficient near 0.
"""

from typing import NamedTuple

import numpy as np

from sidecar.calibration.features import RISK_FEATURE
from sidecar.calibration.traffic import Floats, Integers, Traffic, totals
from sidecar.calibration.weights import Weighting

_MIN_OF_EACH = 10  # Right and wrong labels. With fewer, the variance itself is too unsure.
_MAX_BOUGHT = 3
_LARGEST = 1e6


class Correction(NamedTuple):
    shift: float = 0.0  # Added to the weighted share of wrong labels.
    variance_ratio: float = 1.0  # Of the corrected share, to that of the weighted one.


def correction(traffic: Traffic, weighting: Weighting) -> Correction:
    """The predictors are the held-out risk, and what model calls added, such as a judge's view."""
    labelled = traffic.labelled & weighting.usable
    wrong, weights = traffic.wrong[labelled], weighting.weights[labelled]
    names = _predictors(traffic)
    if not names or labelled.all() or min(wrong.sum(), (1 - wrong).sum()) < _MIN_OF_EACH:
        return Correction()
    strata = np.unique(weighting.strata, return_inverse=True)[1]
    # An answer with model calls is compared only with others that had them by chance.
    peers = 2 * strata + traffic.has_selective_evidence
    mass = traffic.mass * weighting.usable * weighting.covered
    values = np.column_stack([_centred(traffic.column(name), peers, mass) for name in names])

    own, root = strata[labelled], np.sqrt(weights)
    design = np.column_stack([_centred(each, own, weights) for each in values[labelled].T])
    slopes = np.linalg.lstsq(design * root[:, None], _centred(wrong, own, weights) * root)[0]
    predicted = values @ slopes
    left = wrong - predicted[labelled]
    plain, rate = np.average(wrong, weights=weights), np.average(left, weights=weights)

    counts = totals(own, np.ones(len(own)))[own]
    residuals = np.where(counts > 1, _centred(left, own, weights), left - rate)
    freedom = counts / np.maximum(counts - 1, 1) * len(own) / (len(own) - len(names))
    from_labels = np.sum((weights * residuals) ** 2 * freedom)
    # The unlabelled answers are a sample too, and those with a judge's view may be few.
    reach = _ratio(totals(peers, weighting.weights), totals(peers, mass))[peers] * mass
    means = _ratio(totals(own, weights * left, strata.max() + 1), totals(strata, weighting.weights))
    between = traffic.mass * weighting.covered * (means[strata] - rate)
    from_traffic = np.sum((reach * predicted) ** 2) + np.sum(between**2)
    ratio = (from_labels + from_traffic) / np.sum((weights * (wrong - plain)) ** 2)
    if ratio >= 1 or not 0 < rate < 1:
        return Correction()
    return Correction(float(rate - plain), float(ratio))


def _predictors(traffic: Traffic) -> list[str]:
    """Chosen without a look at what the labels say."""
    support = {name: (rows & traffic.labelled).sum() for name, rows in traffic.bought.items()}
    bought = sorted(support, key=lambda name: (-support[name], name))[:_MAX_BOUGHT]
    known = [name for name in bought if support[name] >= 2 * _MIN_OF_EACH]
    return [name for name in (RISK_FEATURE, *known) if traffic.has([name]).any()]


def _centred(values: Floats, groups: Integers, weights: Floats) -> Floats:
    """Less the mean of its group. A missing value counts as that mean."""
    known = ~np.isnan(values)
    values = np.clip(np.nan_to_num(values), -_LARGEST, _LARGEST)
    means = _ratio(totals(groups, weights * values), totals(groups, weights * known))
    return np.where(known, values - means[groups], 0.0)


def _ratio(above: Floats, below: Floats) -> Floats:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
