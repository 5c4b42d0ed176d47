"""Whether resampling earned its tokens: what it adds to the free scores, on held-out labels."""

import numpy as np
from msgspec.structs import replace

from sidecar.calibration.fitted import Z95
from sidecar.calibration.results import Estimate, ResamplingWorth
from sidecar.calibration.risk import Pattern, commonest_patterns, fit_pattern, shortfall
from sidecar.calibration.separation import Labelled, auroc_terms
from sidecar.calibration.traffic import Floats, Traffic
from sidecar.calibration.weights import weigh_by_lead

_WORTHWHILE_GAIN = 0.02
# With fewer, shrinkage may hide a real gain, and the interval does not know it.
_ERRORS_TO_RULE_OUT = 50


def resampling_worth(traffic: Traffic) -> ResamplingWorth:
    resampled = np.zeros(len(traffic), dtype=bool)
    for rows in traffic.bought.values():
        resampled |= rows
    tokens, paid = float(traffic.mass @ traffic.tokens), traffic.mass[traffic.tokens > 0].sum()
    worth = ResamplingWorth(
        tokens=round(tokens), tokens_per_answer=float(tokens / paid) if paid else None
    )
    if not resampled.any():
        return replace(worth, reason="no answer in the window was resampled; configure a backend")
    audited = resampled & traffic.audit
    full = commonest_patterns(traffic, audited if audited.any() else resampled)[0]
    usable = traffic.unselected(*full)
    free = tuple(name for name in full if not usable.is_bought(name))
    worth = replace(worth, labels=int(usable.labelled.sum()))
    if reason := shortfall(usable.wrong[usable.labelled]):
        where = " on audit answers" if traffic.is_selective(*full) else " on resampled answers"
        return replace(worth, reason=reason + where)
    weights = weigh_by_lead(usable).weights
    without, pull_without = _held_out_auroc(usable, free, weights)
    with_all, pull_with = _held_out_auroc(usable, full, weights)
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


def _held_out_auroc(traffic: Traffic, pattern: Pattern, weights: Floats) -> tuple[float, Floats]:
    log_odds = np.zeros(len(traffic))  # With no scores, every answer ties.
    if pattern:
        _, log_odds = fit_pattern(traffic, pattern, traffic.has(pattern), weights)
    rows = traffic.labelled
    return auroc_terms(Labelled(log_odds[rows], traffic.wrong[rows] == 1, weights[rows]))
