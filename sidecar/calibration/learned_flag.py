"""With no target, decides whether the learned risk flags in place of the fixed rules."""

import math
from dataclasses import dataclass

import numpy as np

from sidecar.calibration.certificate import flag_rate_cut
from sidecar.calibration.features import DOUBT_FEATURE, measure_of
from sidecar.calibration.fitted import CertifiedThreshold, Ranking
from sidecar.calibration.risk import Risk, leading_features, shortfall
from sidecar.calibration.separation import Labelled, auroc_terms
from sidecar.calibration.traffic import UNJUDGED, Floats, Mask, Traffic
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.flag import FlagRules
from sidecar.domain.scores import MEASURES

_LEVEL = 0.05  # The chance of ever preferring a risk that ranks no better.
_TIGHTEST_AT = 30  # Labels. It sets where the boundary is lowest: at about ten times as many.
_MOST_UNSEEN = 0.25  # Of the traffic, that no label speaks for.
# That the rate is no higher. More certainty would give up flags, and with them errors caught.
_SURE_OF_RATE = 0.8
_LEAST_CATCH = 0.9  # Of the errors that the fixed rules catch. Tied risks can leave far fewer.
_ENOUGH_ANSWERS = 200  # To place the threshold by, before others stand in.


@dataclass(frozen=True)
class TakeoverDecision:
    """`gate` is None while the fixed rules stay. `reason` says why, either way."""

    gate: CertifiedThreshold | None
    reason: str
    auroc_fixed: float | None = None
    auroc_risk: float | None = None


def boundary(labels: int, level: float = _LEVEL) -> float:
    """Robbins's normal mixture: the standard errors that a gain needs, however often tested."""
    growth = 1 + labels / _TIGHTEST_AT
    return math.sqrt(growth / (growth - 1) * (math.log(growth) - 2 * math.log(2 * level)))


def contest(risk: Risk, flag: FlagRules, in_force: bool) -> TakeoverDecision:
    """It takes proof to put the risk in force, and then it stays for as long as it leads at all."""
    if chosen := flag.thresholds.chosen:
        return TakeoverDecision(
            None, f"flag.thresholds sets {chosen[0]}, so labels do not change the flags"
        )
    if risk.model is None:
        return TakeoverDecision(None, "there are too few labels to learn a risk from")
    doubt = risk.traffic.column(DOUBT_FEATURE)
    rows = (risk.traffic.flag != UNJUDGED) & ~np.isnan(doubt + risk.log_odds)
    traffic = risk.traffic.where(rows)
    labelled = traffic.labelled
    if shortfall(traffic.wrong[labelled]):
        return TakeoverDecision(
            None, "too few labelled answers have a doubt; run `sidecar rescore`"
        )
    weighting = weigh_by_lead(traffic)
    if (unseen := traffic.share(~weighting.covered)) > _MOST_UNSEEN:
        return TakeoverDecision(
            None, f"{unseen:.0%} of answers are unlike any that has a label; label the audit sample"
        )
    wrong, weights = traffic.wrong[labelled] == 1, weighting.weights[labelled]
    (fixed, pull_fixed), (learned, pull_learned) = (
        auroc_terms(Labelled(score[rows][labelled], wrong, weights))
        for score in (doubt, risk.log_odds)
    )
    figures = f"on held-out labels the risk has AUROC {learned:.2f}, the fixed rules {fixed:.2f}"
    # One error of the largest weight could be ranked the other way, though none seen is.
    unseen_error = weights.max() / weights[wrong].sum() / 4
    error = math.hypot(np.linalg.norm(pull_learned - pull_fixed), unseen_error)
    if learned - fixed <= (0 if in_force else boundary(len(wrong)) * error):
        return TakeoverDecision(
            None, f"{figures}, which does not show that it is better", fixed, learned
        )
    gate = _gate(risk, flag, rows)
    if gate is None:
        reason = f"{figures}, but they flag too few answers to replace; set flag.target_flag_rate"
        return TakeoverDecision(None, reason, fixed, learned)
    flags = (_rank(risk, gate.rests_on) > (gate.cut or 0), doubt > 0.5)
    now, before = (weights @ (wrong & each[rows][labelled]) for each in flags)
    if now < _LEAST_CATCH * before and not in_force:
        reason = f"{figures}, but at their rate of flagging it catches fewer errors"
        return TakeoverDecision(None, reason, fixed, learned)
    return TakeoverDecision(gate, figures, fixed, learned)


def like_future_answers(risk: Risk, rows: Mask) -> Mask:
    """A uniform sample of some rows: the group's own, with their words, if there are enough."""
    traffic = risk.traffic
    wishes = [np.arange(len(traffic)) < risk.own]
    if risk.model and risk.model.vocabulary:
        wishes.insert(0, np.array([terms is not None for terms in traffic.terms], dtype=bool))
    sample: Mask = rows & traffic.uniform
    for wish in wishes:
        if (sample & wish).sum() >= _ENOUGH_ANSWERS:
            sample &= wish
    return sample


def keeps_fixed_flag(traffic: Traffic, rests_on: str | None) -> Mask:
    """The flagged answers that lack the score which the risk rests on."""
    if rests_on is None:
        return np.zeros(len(traffic), dtype=bool)
    return (traffic.column(DOUBT_FEATURE) > 0.5) & ~traffic.has([rests_on])


def _gate(risk: Risk, flag: FlagRules, rows: Mask) -> CertifiedThreshold | None:
    """It flags no more answers than the fixed rules do."""
    lead = leading_features(risk)[0]
    rests_on = lead if measure_of(lead) in MEASURES else None
    sample = like_future_answers(risk, rows)
    if not sample.any():
        return None
    rate = float(np.mean(risk.traffic.column(DOUBT_FEATURE)[sample] > 0.5))
    cut = flag_rate_cut(_rank(risk, rests_on)[sample], rate, _SURE_OF_RATE)
    return (
        None
        if cut is None
        else CertifiedThreshold(Ranking(model=risk.model), cut, flag.goal, rests_on)
    )


def _rank(risk: Risk, rests_on: str | None) -> Floats:
    highest = np.nanmax(risk.log_odds) + 1
    return np.where(keeps_fixed_flag(risk.traffic, rests_on), highest, risk.log_odds)
