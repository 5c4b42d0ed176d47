"""What is made of an answer with no labels: its flag, its stage and its doubt."""

import math

from sidecar.calibration.fitted import sigmoid
from sidecar.calibration.thresholds import Measures, crossed, stage_doubts, stage_in_doubt
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.scores import Assessment, Stage
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.weighing import FLAG_LOG_ODDS

# Nothing speaks for an answer of which nothing was measured, so it ranks among the cleared ones.
_UNMEASURED_ODDS = 0.25
_LEAST_ODDS = 1e-4


def fixed_reasons(
    assessment: Assessment, measures: Measures, thresholds: ThresholdSettings
) -> tuple[str, ...]:
    """The scores and signals that flag an answer under the fixed rules."""
    return (*crossed(measures, thresholds), *assessment.signal_flags)


def log_odds(assessment: Assessment, measures: Measures, thresholds: ThresholdSettings) -> float:
    """0 is where the fixed rules flag. The odds of the scores and of the free signals add up."""
    odds = max(stage_doubts(measures, thresholds).values()) ** 2
    if assessment.signal_log_odds is not None:
        odds += math.exp(min(assessment.signal_log_odds - FLAG_LOG_ODDS, 30))
    elif not assessment.informative:
        odds += _UNMEASURED_ODDS
    return math.log(odds + _LEAST_ODDS)


def doubt_of(log_odds: float, flagged: bool) -> float:
    """Flagged answers take the upper half of the scale, and all others the lower."""
    return (flagged + sigmoid(log_odds)) / 2


def stage_of(
    assessment: Assessment, measures: Measures, thresholds: ThresholdSettings
) -> Stage | None:
    """The stage of the scores that flag, or else of the strongest signal that does."""
    by_scores = stage_in_doubt(measures, thresholds)
    if by_scores and crossed(measures, thresholds):
        return by_scores
    flagging = [FREE_SIGNALS[name] for name in assessment.signal_flags if name in FREE_SIGNALS]
    return flagging[0].stage if flagging else by_scores
