"""Whether resampling earned its tokens: what it adds to the free scores, on held-out labels."""

from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from sidecar.calibration.features import DOUBT_FEATURE, RISK_FEATURE
from sidecar.calibration.model import Z95
from sidecar.calibration.results import Estimate, ResamplingWorth
from sidecar.calibration.risk import learn, shortfall
from sidecar.calibration.separation import Labelled, auroc_terms
from sidecar.calibration.traffic import Floats, Mask, Traffic
from sidecar.calibration.weights import weigh_by_lead

Worth = TypeVar("Worth", bound=ResamplingWorth)

_WORTHWHILE_GAIN = 0.02
# With fewer, shrinkage may hide a real gain, and the interval does not know it.
_ERRORS_TO_RULE_OUT = 50


def resampling_worth(traffic: Traffic) -> ResamplingWorth:
    tokens, paid = float(traffic.mass @ traffic.tokens), traffic.mass[traffic.tokens > 0].sum()
    worth = ResamplingWorth(
        tokens=round(tokens), tokens_per_answer=float(tokens / paid) if paid else None
    )
    if not (features := [name for name in traffic.bought if traffic.is_bought(name)]):
        return replace(worth, reason="no answer in the window was resampled; configure a backend")
    return with_gain(worth, traffic, features)


def with_gain(worth: Worth, traffic: Traffic, features: list[str]) -> Worth:
    """With what some bought features add to the free ones."""
    resampled = np.logical_or.reduce([traffic.bought[name] for name in features])
    audited = resampled & traffic.audit
    full = _commonest_scores(traffic, sorted(features), audited if audited.any() else resampled)
    usable = traffic.unselected(*full)
    # The label-free doubt and the risk hold the resampled scores, so neither side gets them.
    mixed = (DOUBT_FEATURE, RISK_FEATURE)
    free = [name for name in usable.features if not (usable.is_bought(name) or name in mixed)]
    worth = replace(worth, labels=int(usable.labelled.sum()))
    if reason := shortfall(usable.wrong[usable.labelled]):
        where = " on audit answers" if traffic.is_selective(*full) else " on resampled answers"
        return replace(worth, reason=reason + where)
    weights = weigh_by_lead(usable).weights
    without, pull_without = _held_out_auroc(usable, free, weights)
    with_all, pull_with = _held_out_auroc(usable, [*free, *full], weights)
    gain, margin = with_all - without, Z95 * float(np.linalg.norm(pull_with - pull_without))
    worth = replace(
        worth,
        auroc_free=without,
        auroc_resampled=with_all,
        gain=Estimate(gain, gain - margin, gain + margin),
    )
    if gain - margin > 0 and gain >= _WORTHWHILE_GAIN:
        return replace(worth, verdict="earned")
    if gain + margin < _WORTHWHILE_GAIN and np.nansum(usable.wrong) >= _ERRORS_TO_RULE_OUT:
        return replace(worth, verdict="not earned")
    return replace(worth, verdict="unclear")


def _commonest_scores(traffic: Traffic, names: list[str], rows: Mask) -> list[str]:
    """The set of resampled scores that most of the traffic in some rows has."""
    present = np.column_stack([traffic.has([name])[rows] for name in names])
    sets, position = np.unique(present, axis=0, return_inverse=True)
    commonest = sets[np.bincount(position.ravel(), traffic.mass[rows]).argmax()]
    return [name for name, held in zip(names, commonest, strict=True) if held]


def _held_out_auroc(traffic: Traffic, features: list[str], weights: Floats) -> tuple[float, Floats]:
    log_odds = np.nan_to_num(learn(traffic.only(*features)).log_odds)  # With no model, all tie.
    rows = traffic.labelled
    return auroc_terms(Labelled(log_odds[rows], traffic.wrong[rows] == 1, weights[rows]))
