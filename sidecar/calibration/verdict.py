"""Judges one answer by the thresholds and the calibration of the moment."""

import math

from sidecar.calibration import unlabelled
from sidecar.calibration.features import features_of
from sidecar.calibration.fitted import Fitted, Gate, model_for
from sidecar.calibration.thresholds import crossed, measures_to_flag, stage_doubts
from sidecar.config.flag import FlagSettings
from sidecar.domain.scores import Assessment, Verdict
from sidecar.domain.turn import Turn

NO_LABELS = "uncalibrated: this service and model have no labels yet; send feedback"
_NOTHING_MEASURED = "nothing that could show doubt was measured; see the reasons of the scores"
_NEW_SCORES = "uncalibrated: too few labelled answers have this answer's scores; send feedback"

# How far resampling typically moves a rank, in log-odds.
_RESAMPLING_SHIFT = 1.5


def judge(
    assessment: Assessment, flag: FlagSettings, fitted: Fitted | None, turn: Turn | None = None
) -> Verdict:
    """Flag by the learned threshold where there is one for the target, else by the fixed ones."""
    measures = measures_to_flag(assessment, flag.thresholds)
    reasons = unlabelled.fixed_reasons(assessment, measures, flag.thresholds)
    log_odds = unlabelled.log_odds(assessment, measures, flag.thresholds)
    if not (reasons or assessment.informative or assessment.signal_log_odds is not None):
        doubt = unlabelled.doubt_of(log_odds, False) if turn is None or turn.replied else None
        return Verdict(uncalibrated=_NOTHING_MEASURED, doubt=doubt)
    fixed = unlabelled.doubt_of(log_odds, bool(reasons))
    features = features_of(assessment) if fitted else {}
    margin = _margin(features, gate_in_force(flag, fitted))
    if margin is not None:
        reasons = ("risk",) if margin > 0 else ()
    stage = unlabelled.stage_of(assessment, measures, flag.thresholds)
    model = model_for(fitted.models, features) if fitted else None
    if model is None:
        why = (fitted.uncalibrated or _NEW_SCORES) if fitted else NO_LABELS
        doubt = unlabelled.doubt_of(log_odds, bool(reasons))
        return Verdict(bool(reasons), reasons, stage, None, None, why, doubt, fixed)
    p_correct, low, high = model.p_correct(features)
    return Verdict(
        bool(reasons), reasons, stage, p_correct, (low, high), None, 1 - p_correct, fixed
    )


def near_decision(
    assessment: Assessment,
    flag: FlagSettings,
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
    if assessment.signal_flags and gate is None:
        return 0.0
    if not assessment.informative:
        return 1.0
    margin = _margin(features_of(assessment), gate) if gate else None
    if margin is not None:
        return math.exp(-0.5 * min(abs(margin) / _RESAMPLING_SHIFT, 40) ** 2)
    measures = measures_to_flag(assessment, flag.thresholds)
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


def is_learned(flag: FlagSettings, fitted: Fitted | None) -> bool:
    """Whether coefficients from labels decide the flag. It need not then rise with each score."""
    gate = gate_in_force(flag, fitted)
    return gate is not None and bool(gate.ranking.models)


def gate_in_force(flag: FlagSettings, fitted: Fitted | None) -> Gate | None:
    """The learned threshold, unless it was made for another target than the one now set."""
    gate = fitted.gate if fitted else None
    return gate if gate and gate.goal == flag.goal else None


def _margin(features: dict[str, float], gate: Gate | None) -> float | None:
    """How far above the learned threshold an answer ranks; None where it does not apply."""
    if gate is None or (rank := gate.ranking.rank(features)) is None:
        return None
    return -math.inf if gate.cut is None else rank - gate.cut
