"""Which ways of buying evidence can serve an answer, and how likely each is to change its flag."""

from msgspec.structs import replace

from sidecar.calibration import Fitted, near_decision, near_signals
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import METHODS, Evidence, Method
from sidecar.domain.turn import Turn
from sidecar.providers.needs import (
    find_judge,
    find_replay,
    replays_outcomes,
    wants_branches,
    wants_samples,
    wants_votes,
)
from sidecar.signals.consequential import acting_steps
from sidecar.signals.registry import BOUGHT_SIGNALS

RESAMPLING_OFF = 'resampling is off (an operator can set [resample] when = "needed")'
_NO_STEP_VOTES = "step certainty is off; set [resample] step_votes to 3 or more"
_UNMEASURED_CHANCE = 0.5  # For doubt that no free number shows, such as that of an action.


def obstacle(method: Method, turn: Turn, settings: Settings) -> str | None:
    """What keeps a method from an answer, however much it is wanted."""
    if turn.text_removed:
        return turn.gaps["request"]
    route = (
        find_judge(turn, settings) if method == "judge" else find_replay(turn, settings.backends)
    )
    if isinstance(route, str):
        return route
    if settings.resample.when == "never":
        return RESAMPLING_OFF
    if method != "steps":
        return None
    steps = settings.resample.step_votes and acting_steps(turn, settings.resample)
    return steps if isinstance(steps, str) else None if steps else _NO_STEP_VOTES


def possible(turn: Turn, evidence: Evidence, settings: Settings) -> list[Method]:
    """Those that would add to the evidence."""

    def adds(method: Method) -> bool:
        if method == "samples":
            sampled = wants_samples(evidence, settings.resample)
            return sampled or wants_branches(turn, evidence, settings)
        if method == "votes":
            return wants_votes(turn, evidence, settings.resample)
        return not (evidence.judgement if method == "judge" else evidence.step_votes)

    return [each for each in METHODS if not obstacle(each, turn, settings) and adds(each)]


def wanted(scored: StoredAnswer, settings: Settings, fitted: Fitted | None) -> dict[Method, float]:
    """The methods that an answer deserves, each with its nearness."""
    has_model = settings.backends or settings.judge.backend
    if not (has_model and (methods := possible(scored.turn, scored.evidence, settings))):
        return {}
    if scored.audit:
        return dict.fromkeys(methods, 1.0)
    chances = _chances(scored, settings, fitted)
    if settings.resample.when == "always":
        return {method: chances[method] for method in methods}
    idle = fitted.idle_methods if fitted else ()
    return {
        method: chances[method]
        for method in methods
        if method not in idle
        if chances[method] >= settings.resample.min_nearness
        or (method in ("samples", "votes") and lacks_scores(scored))
    }


def lacks_scores(scored: StoredAnswer) -> bool:
    scores = scored.assessment.scores
    return scores.predictive_entropy is None or scores.tool_entropy is None


def explained(scored: StoredAnswer, why: str, settings: Settings) -> StoredAnswer:
    """With a reason beside each bought signal that is null. With no backend there are none."""
    if not (settings.backends or settings.judge.backend):
        return scored
    assessment = scored.assessment
    reasons = {
        name: obstacle(signal.method, scored.turn, settings) or why
        for name, signal in BOUGHT_SIGNALS.items()
        if name not in assessment.signals
    }
    return replace(
        scored, assessment=replace(assessment, unavailable=assessment.unavailable | reasons)
    )


def _chances(
    scored: StoredAnswer, settings: Settings, fitted: Fitted | None
) -> dict[Method, float]:
    turn, assessment, resample = scored.turn, scored.assessment, settings.resample
    flag = settings.flag.of(turn.service)
    by_signals = near_signals(assessment, flag, fitted, turn)
    by_scores = by_signals
    if assessment.informative or assessment.signal_log_odds is None:
        marginal = replays_outcomes(assessment.tools, resample)
        votes = wants_votes(turn, scored.evidence, resample)
        by_scores = near_decision(assessment, flag, fitted, marginal, votes, turn)
        if lacks_scores(scored) and not scored.verdict.flagged:
            by_scores = max(by_scores, _UNMEASURED_CHANCE)
    steps = by_signals if scored.verdict.flagged else max(by_signals, _UNMEASURED_CHANCE)
    return {"judge": by_signals, "steps": steps, "samples": by_scores, "votes": by_scores}
