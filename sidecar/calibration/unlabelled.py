"""What is made of an answer with no labels: its flag, its stage and its doubt."""

import difflib
import math
from collections.abc import Collection, Iterable

from sidecar.calibration.features import falls_with_doubt
from sidecar.calibration.thresholds import Measures, crossed, stage_doubts, stage_in_doubt
from sidecar.config.flag import Bounds, ThresholdSettings
from sidecar.domain.errors import SettingsError
from sidecar.domain.scores import Assessment, Stage
from sidecar.signals.registry import (
    BOUGHT_FINDINGS,
    BOUGHT_SIGNALS,
    FINDING_KINDS,
    FREE_SIGNALS,
    RUN_SIGNALS,
    SIGNAL_OF_FINDING,
    SIGNALS,
)
from sidecar.signals.weighing import FLAG_LOG_ODDS

# Nothing speaks for an answer of which nothing was measured, so it ranks among the cleared ones.
_UNMEASURED_LOG_ODDS = -1.0
# The larger kind of doubt all but decides, or the noise of calm signals would blur the scores.
_SHARPNESS = 4


def check_thresholds(thresholds: ThresholdSettings, section: str = "flag") -> None:
    """Refuse a threshold that could never apply."""
    for name, limit in thresholds.signals.items():
        setting = f"{section}.thresholds.{name}"
        if name in SIGNALS and name not in RUN_SIGNALS:
            raise SettingsError(f"setting {setting}: this score takes no threshold of that form")
        if isinstance(limit, Bounds):
            continue
        if name not in RUN_SIGNALS:
            nearest = difflib.get_close_matches(name, [*RUN_SIGNALS, *thresholds.scales], n=1)
            hint = f"; did you mean {section}.thresholds.{nearest[0]}?" if nearest else "."
            raise SettingsError(
                f"unknown setting {setting}{hint} A signal of your own needs a direction: "
                f"{name} = {{above = NUMBER}} or {{below = NUMBER}}"
            )
        if RUN_SIGNALS[name].unit == "share" and limit is not None and limit > 1:
            raise SettingsError(f"setting {setting}: it is a share, so write 0 to 1")


def is_measured(assessment: Assessment, thresholds: ThresholdSettings) -> bool:
    """Whether the fixed rules have anything to clear an answer by."""
    limited = any(name in assessment.signals for name in thresholds.signals)
    return assessment.informative or assessment.signal_log_odds is not None or limited


def fixed_reasons(
    assessment: Assessment, measures: Measures, thresholds: ThresholdSettings
) -> tuple[str, ...]:
    """The scores and signals that flag. A signal with a setting flags by that alone."""
    limits, together = thresholds.signals, assessment.signal_flags
    bought = _bought_reasons(assessment, limits)
    if not limits:
        return (*crossed(measures, thresholds), *together, *bought)
    past = (name for name, limit in limits.items() if _past(assessment, name, limit))
    if not limits.keys().isdisjoint(together):
        enough = _without(assessment, limits) >= FLAG_LOG_ODDS
        together = tuple(name for name in together if enough and name not in limits)
    return (*crossed(measures, thresholds), *past, *together, *bought)


def _bought_reasons(assessment: Assessment, limits: Collection[str]) -> tuple[str, ...]:
    """They only add flags: without labels, a model that a trace can talk to must clear nothing."""
    if BOUGHT_SIGNALS.keys().isdisjoint(assessment.signals):
        return ()
    codes = (each.code for each in assessment.findings if each.code in BOUGHT_FINDINGS)
    names = (SIGNAL_OF_FINDING[c].name for c in codes if FINDING_KINDS[c].severity != "note")
    return tuple(name for name in dict.fromkeys(names) if name not in limits)


def log_odds(assessment: Assessment, measures: Measures, thresholds: ThresholdSettings) -> float:
    """A smooth maximum of what the scores and the free signals say. Each flags at 0."""
    parts = [_on_the_way(max(stage_doubts(measures, thresholds).values()))]
    if assessment.signal_log_odds is not None:
        off = (name for name, limit in thresholds.signals.items() if limit is None)
        margin = _without(assessment, off) - FLAG_LOG_ODDS
        if assessment.informative and margin < 0:
            # Signals at their usual values would still outweigh every low score.
            raised = sum(assessment.signal_parts.values())
            margin = min(margin, _on_the_way(raised / (raised - margin)))
        parts.append(margin)
    elif not assessment.informative:
        parts.append(_UNMEASURED_LOG_ODDS)
    most = max(parts)
    excess = math.log(sum(math.exp(_SHARPNESS * (part - most)) for part in parts)) / _SHARPNESS
    return most + excess + _bought_shift(assessment, thresholds)


def _bought_shift(assessment: Assessment, thresholds: ThresholdSettings) -> float:
    shift = 0.0
    for name, signal in BOUGHT_SIGNALS.items():
        if name in assessment.signals and thresholds.signals.get(name, 0.0) is not None:
            gap = signal.weight * (assessment.signals[name] - signal.typical)
            shift += gap if signal.direction == "high" else -gap
    return shift


def stage_of(
    assessment: Assessment,
    measures: Measures,
    thresholds: ThresholdSettings,
    reasons: tuple[str, ...],
) -> Stage | None:
    """The stage of the first reason. Of an answer that only its risk flags, the likeliest one."""
    by_scores = stage_in_doubt(measures, thresholds)
    if by_scores and crossed(measures, thresholds):
        return by_scores
    named = [name for name in reasons if name in RUN_SIGNALS]
    if reasons and not named and not by_scores:
        parts = assessment.signal_parts
        named = sorted(parts.keys() & FREE_SIGNALS.keys(), key=lambda name: (-parts[name], name))
    return RUN_SIGNALS[named[0]].stage if named else by_scores


def _on_the_way(share: float) -> float:
    """As log-odds, the share of the way from no doubt to a flag."""
    return share - 1 if share > 1 else math.log(max(share, 1e-9)) / 2


def _past(assessment: Assessment, name: str, limit: float | Bounds | None) -> bool:
    if (value := assessment.signals.get(name)) is None or limit is None:
        return False
    if isinstance(limit, Bounds):
        above, below = limit.above, limit.below
        return (above is not None and value > above) or (below is not None and value < below)
    return value < limit if falls_with_doubt(name) else value > limit


def _without(assessment: Assessment, names: Iterable[str]) -> float:
    """The free signals' log-odds, less what some of them add."""
    parts = sum(assessment.signal_parts.get(name, 0.0) for name in names)
    return (assessment.signal_log_odds or 0.0) - parts
