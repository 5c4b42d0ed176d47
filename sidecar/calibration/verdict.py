"""Judges one answer by the thresholds and the calibration of the moment."""

import math
from collections.abc import Collection

from sidecar.calibration import unlabelled
from sidecar.calibration.features import DOUBT_FEATURE, RISK, features_of, is_own, measure_of
from sidecar.calibration.fitted import CertifiedThreshold, Fitted, model_for
from sidecar.calibration.model import doubt_of, log_odds_of
from sidecar.calibration.terms import terms_of
from sidecar.calibration.thresholds import crossed, measures_to_flag, stage_doubts
from sidecar.config.flag import FlagRules
from sidecar.domain.scores import Assessment, Verdict
from sidecar.domain.turn import Turn

NO_LABELS = "uncalibrated: this service has no labels yet; send feedback"
_NOTHING_MEASURED = "nothing that could show doubt was measured; each signal's reason says why"
_NEW_SCORES = "uncalibrated: too few labelled answers have this answer's scores; send feedback"

# How far resampling typically moves a rank, in log-odds.
_RESAMPLING_SHIFT = 1.5


def decide_flag(
    assessment: Assessment, flag: FlagRules, fitted: Fitted | None, turn: Turn | None = None
) -> Verdict:
    """Flag by the learned threshold where one is in force, else by the fixed rules."""
    thresholds = flag.thresholds
    measures = measures_to_flag(assessment, thresholds)
    reasons = unlabelled.fixed_reasons(assessment, measures, thresholds)
    log_odds = unlabelled.log_odds(assessment, measures, thresholds)
    fixed = doubt_of(log_odds, bool(reasons))
    measured = bool(reasons) or unlabelled.is_measured(assessment, thresholds)
    if not (measured or _knows_own_signal(fitted, assessment)):
        shown = fixed if turn is None or turn.replied else None
        return Verdict(uncalibrated=_NOTHING_MEASURED, doubt=shown, fixed_doubt=shown)
    features = features_of(assessment) | {DOUBT_FEATURE: fixed} if fitted else {}
    terms = _terms(fitted, turn)
    gate = gate_in_force(flag, fitted)
    margin = _margin(features, terms, gate)
    if margin is not None and margin > 0:
        reasons = (RISK,)
    elif margin is not None and gate and (gate.rests_on is None or gate.rests_on in features):
        reasons = ()
    flagged = bool(reasons) if measured or margin is not None else None
    stage = unlabelled.stage_of(assessment, measures, thresholds, reasons)
    model = model_for(fitted, features) if fitted else None
    if model is None:
        why = (fitted.uncalibrated or _NEW_SCORES) if fitted else NO_LABELS
        doubt = doubt_of(log_odds, bool(reasons))
        return Verdict(flagged, reasons, stage, uncalibrated=why, doubt=doubt, fixed_doubt=fixed)
    right, low, high = model.p_correct(features, terms)
    return Verdict(flagged, reasons, stage, right, (low, high), doubt=1 - right, fixed_doubt=fixed)


def near_decision(
    assessment: Assessment,
    flag: FlagRules,
    fitted: Fitted | None,
    marginal: bool = False,
    votes: bool = False,
    turn: Turn | None = None,
) -> float:
    """How likely resampling is to change the flag, from 0 to 1. It orders; it is not calibrated.

    `marginal` says that it would measure marginal entropy, which can clear a doubtful tool, and
    `votes` that it would run the ensemble.
    """
    gate = gate_in_force(flag, fitted)
    measures = measures_to_flag(assessment, flag.thresholds)
    reasons = unlabelled.fixed_reasons(assessment, measures, flag.thresholds)
    if gate is None and any(name not in measures for name in reasons):
        return 0.0  # Samples cannot clear what a signal flags.
    if not assessment.informative:
        return 1.0
    if (nearness := _near_gate(assessment, flag, fitted, turn)) is not None:
        return nearness
    doubts = stage_doubts(measures, flag.thresholds)
    if crossed(measures, flag.thresholds):
        calm = measures | {"predictive_entropy": 0.0, "semantic_entropy": 0.0}
        calm |= dict.fromkeys(("sta_p", "sta_s"), measures["tool_entropy"])
        if not crossed(calm, flag.thresholds):
            return 1.0
        if not marginal or crossed(calm | {"marginal_entropy": 0.0}, flag.thresholds):
            return 0.0
        # Outcomes seldom agree where the model was unsure under the likeliest of them.
        return max(1 - max(doubts["call"], doubts["answer"]), 0.0)
    unseen = measures["predictive_entropy"] is None and measures["semantic_entropy"] is None
    # Samples add only the answer's doubt, so it is set against the room that the tool leaves.
    answer = (0.5 if unseen else doubts["answer"]) / max(1 - doubts["tool"], 1e-6)
    return min(1.0, max(doubts["call"] if votes else 0.0, answer))


def near_signals(
    assessment: Assessment, flag: FlagRules, fitted: Fitted | None, turn: Turn | None = None
) -> float:
    """The same for a bought signal, which under the fixed rules can only add a flag."""
    if (nearness := _near_gate(assessment, flag, fitted, turn)) is not None:
        return nearness
    measures = measures_to_flag(assessment, flag.thresholds)
    if unlabelled.fixed_reasons(assessment, measures, flag.thresholds):
        return 0.0
    return math.exp(min(unlabelled.log_odds(assessment, measures, flag.thresholds), 0))


def _near_gate(
    assessment: Assessment, flag: FlagRules, fitted: Fitted | None, turn: Turn | None
) -> float | None:
    """None where no learned threshold judges the answer."""
    if (gate := gate_in_force(flag, fitted)) is None:
        return None
    measures = measures_to_flag(assessment, flag.thresholds)
    reasons = unlabelled.fixed_reasons(assessment, measures, flag.thresholds)
    log_odds = unlabelled.log_odds(assessment, measures, flag.thresholds)
    features = features_of(assessment) | {DOUBT_FEATURE: doubt_of(log_odds, bool(reasons))}
    if (margin := _margin(features, _terms(fitted, turn), gate)) is None:
        return None
    if gate.ranking.by_doubt and gate.cut is not None:
        margin = log_odds - log_odds_of(gate.cut)
    return math.exp(-0.5 * min(abs(margin) / _RESAMPLING_SHIFT, 40) ** 2)


def is_learned(flag: FlagRules, fitted: Fitted | None) -> bool:
    """Whether coefficients from labels decide the flag. It need not then rise with each score."""
    gate = gate_in_force(flag, fitted)
    return gate is not None and gate.ranking.learned


def gate_in_force(flag: FlagRules, fitted: Fitted | None) -> CertifiedThreshold | None:
    """The learned threshold, unless it was made for other settings than those now set."""
    gate = fitted.gate if fitted else None
    return gate if gate and gate.holds_for(flag) else None


def _knows_own_signal(fitted: Fitted | None, assessment: Assessment) -> bool:
    inputs = fitted.model.inputs if fitted and fitted.model else ()
    names = (measure_of(each.feature) for each in inputs)
    return any(name in assessment.signals and is_own(name) for name in names)


def _terms(fitted: Fitted | None, turn: Turn | None) -> Collection[int]:
    wanted = fitted and fitted.model and fitted.model.vocabulary
    return terms_of(turn) if wanted and turn and not turn.text_removed else ()


def _margin(
    features: dict[str, float], terms: Collection[int], gate: CertifiedThreshold | None
) -> float | None:
    """How far above the learned threshold an answer ranks; None where it does not apply."""
    if gate is None or (rank := gate.ranking.rank(features, terms)) is None:
        return None
    return -math.inf if gate.cut is None else rank - gate.cut
