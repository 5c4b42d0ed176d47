"""Whether one answer has each score, could have it by resampling, or what stands in the way."""

from typing import Literal

from msgspec import Struct

from sidecar.answers.methods import RESAMPLING_OFF, obstacle
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.turn import Turn
from sidecar.evidence.outcomes.joint_outcomes import joint_outcomes_of
from sidecar.providers.needs import find_route, replays_outcomes
from sidecar.signals.consequential import NO_ACTION, acting_steps
from sidecar.signals.registry import BOUGHT_SIGNALS
from sidecar.uncertainty import served_vote

_NO_BACKEND = "resampling is not set up; add a [[backends]] table to the settings"
_NO_SAMPLES = "sampling is off; set [resample] samples = 10"
_NO_PARAPHRASES = "the ensemble is off; set [resample] paraphrases = 15"


class ScoreAvailability(Struct, frozen=True):
    state: Literal["present", "by_resampling", "blocked", "not_applicable"]
    obstacles: tuple[str, ...] = ()


_PRESENT = ScoreAvailability("present")
_NOT_APPLICABLE = ScoreAvailability("not_applicable")


def availability_of(scored: StoredAnswer, settings: Settings) -> dict[str, ScoreAvailability]:
    turn, assessment, resample = scored.turn, scored.assessment, settings.resample

    def prospect(score: str, otherwise: ScoreAvailability) -> ScoreAvailability:
        return otherwise if getattr(assessment.scores, score) is None else _PRESENT

    def resampled(score: str, *obstacles: str | None) -> ScoreAvailability:
        # With nothing in the way, a job that ran and failed still says why.
        found = [*_replay_obstacles(turn, settings), *filter(None, obstacles)]
        if not found and score in scored.evidence.problems:
            found = [scored.evidence.problems[score]]
        return (
            ScoreAvailability("blocked", tuple(found))
            if found
            else ScoreAvailability("by_resampling")
        )

    def free(score: str) -> ScoreAvailability:
        reason = assessment.unavailable.get(score)
        return ScoreAvailability("blocked", (reason,)) if reason else _PRESENT

    decides = turn.answer is None or served_vote(turn) is not None
    no_samples = None if resample.samples else _NO_SAMPLES
    no_votes = None if resample.paraphrases else _NO_PARAPHRASES
    tool = free("tool_entropy")
    predictive = free("predictive_entropy")
    if predictive.state == "blocked":
        from_samples = resampled("predictive_entropy", no_samples)
        # The app's own logprobs are free, so the way to get them is shown either way.
        predictive = ScoreAvailability(from_samples.state, predictive.obstacles)
    semantic = prospect("semantic_entropy", resampled("semantic_entropy", no_samples))
    votes = resampled("ensemble_certainty", no_votes, turn.gaps.get("tool_definitions"))
    marginal = _NOT_APPLICABLE
    if replays_outcomes(assessment.tools, resample):
        worlds = joint_outcomes_of(turn, turn.request, settings) if turn.request else None
        marginal = resampled("marginal_entropy", worlds if isinstance(worlds, str) else None)
    called = any(not use.retriever for use in turn.tools) or "tools" in turn.gaps
    return {
        "tool_entropy": tool,
        "predictive_entropy": predictive,
        "semantic_entropy": semantic,
        "sta_p": prospect("sta_p", _both(tool_entropy=tool, predictive_entropy=predictive)),
        "sta_s": prospect("sta_s", _both(tool_entropy=tool, semantic_entropy=semantic)),
        "marginal_entropy": prospect("marginal_entropy", marginal),
        "ensemble_certainty": prospect("ensemble_certainty", votes if decides else _NOT_APPLICABLE),
        "call_confidence": prospect(
            "call_confidence", free("call_confidence") if called else _NOT_APPLICABLE
        ),
        **{name: _of_bought(name, scored, settings) for name in BOUGHT_SIGNALS},
    }


def _of_bought(name: str, scored: StoredAnswer, settings: Settings) -> ScoreAvailability:
    turn, method = scored.turn, BOUGHT_SIGNALS[name].method
    if name in scored.assessment.signals:
        return _PRESENT
    if method == "steps" and acting_steps(turn, settings.resample) == NO_ACTION:
        return _NOT_APPLICABLE
    has_model = settings.backends or (method == "judge" and settings.judge.backend)
    reason = obstacle(method, turn, settings) if has_model else _NO_BACKEND
    return ScoreAvailability("blocked", (reason,)) if reason else ScoreAvailability("by_resampling")


def _replay_obstacles(turn: Turn, settings: Settings) -> list[str]:
    """All of them, so that one run shows everything that needs a change."""
    route = find_route(turn, settings.backends) if settings.backends else _NO_BACKEND
    obstacles = [route] if isinstance(route, str) else []
    if settings.resample.when == "never":
        obstacles.append(RESAMPLING_OFF)
    return obstacles + [turn.gaps[gap] for gap in ("request", "answer") if gap in turn.gaps][:1]


def _both(**terms: ScoreAvailability) -> ScoreAvailability:
    lacking = tuple(f"it needs {name}" for name, term in terms.items() if term.state == "blocked")
    return ScoreAvailability("blocked", lacking) if lacking else ScoreAvailability("by_resampling")
