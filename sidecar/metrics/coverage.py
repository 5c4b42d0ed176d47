"""Why an answer lacks a flag or a score, in a small fixed vocabulary drawn from its facts."""

from collections.abc import Iterator

from sidecar.domain.answer import StoredAnswer
from sidecar.uncertainty.marginal import has_outcomes
from sidecar.uncertainty.tools.failure import failure_of

REASONS = {
    "covered": "Something that could show doubt was measured, so the flag is true or false.",
    "incomplete": "The span of the final call never came.",
    "not_recorded": "The trace leaves out the reply, the tool calls or a tool's result.",
    "result_cut": "A length limit cut a tool's result.",
    "tool_failed": "A tool failed, and so gave no result.",
    "tool_without_scores": "A classifier or a retriever gave no usable probabilities or scores.",
    "no_logprobs": "The app did not record logprobs.",
    "unusable_logprobs": "The logprobs hold placeholders, or do not cover the text in question.",
    "no_call": "No tool was called, and the reply is not a route.",
    "no_outcomes": "No classifier or retriever was read.",
    "no_request": "The request cannot be rebuilt for a replay.",
    "not_resampled": "There is no backend, no need or nothing to vote on, or the job was dropped.",
    "resampling_failed": "A job ran, and did not get this evidence.",
    "unusable_draws": "There are too few samples or votes, or nothing could compare them.",
}

_OF_TOOLS = ("incomplete", "not_recorded", "result_cut", "tool_failed", "tool_without_scores")
_OF_LOGPROBS = ("no_logprobs", "unusable_logprobs")
_OF_DRAWS = ("no_request", "not_resampled", "resampling_failed", "unusable_draws")

COVERAGE = ("covered", "incomplete", "not_recorded")
# The two sums are left out: each is missing exactly when one of its terms is.
MISSING = {
    "tool_entropy": _OF_TOOLS,
    "predictive_entropy": _OF_LOGPROBS,
    "semantic_entropy": _OF_DRAWS,
    "marginal_entropy": ("no_outcomes", "no_request", "not_resampled", "resampling_failed"),
    "ensemble_certainty": _OF_DRAWS,
    "call_confidence": (*_OF_LOGPROBS, "no_call"),
}


def coverage_of(scored: StoredAnswer) -> str:
    """The text of a reply is enough for the free signals."""
    if scored.verdict.flagged is not None:
        return "covered"
    return "not_recorded" if scored.turn.replied else "incomplete"


def missing_scores(scored: StoredAnswer) -> Iterator[tuple[str, str]]:
    """Each score of `MISSING` that is null, with its reason."""
    scores, evidence = scored.assessment.scores, scored.evidence
    if scores.tool_entropy is None:
        yield "tool_entropy", _of_tools(scored)
    if scores.predictive_entropy is None:
        yield "predictive_entropy", "unusable_logprobs" if _has_logprobs(scored) else "no_logprobs"
    if scores.semantic_entropy is None:
        yield "semantic_entropy", _of_draws(scored, "semantic_entropy", bool(evidence.samples))
    if scores.marginal_entropy is None:
        yield "marginal_entropy", _of_outcomes(scored)
    if scores.ensemble_certainty is None:
        yield "ensemble_certainty", _of_draws(scored, "ensemble_certainty", bool(evidence.votes))
    if scores.call_confidence is None:
        yield "call_confidence", _of_call(scored)


def _of_tools(scored: StoredAnswer) -> str:
    turn = scored.turn
    if not turn.replied:
        return "incomplete"
    pairs = zip(turn.tools, scored.assessment.tools, strict=True)
    unread = [use for use, reading in pairs if reading.entropy is None]
    if "tools" in turn.gaps or not unread:
        return "not_recorded"
    # A failed call is left out of the sum, so it is the cause only when nothing else is.
    use = next((use for use in unread if failure_of(use) is None), None)
    if use is None:
        return "tool_failed"
    if use.result_state == "cut":
        return "result_cut"
    return "not_recorded" if use.result is None else "tool_without_scores"


def _has_logprobs(scored: StoredAnswer) -> bool:
    samples = scored.evidence.samples
    return bool(scored.turn.tokens) or any(s.token_logprobs is not None for s in samples)


def _of_draws(scored: StoredAnswer, score: str, has_draws: bool) -> str:
    if has_draws:
        return "unusable_draws"
    if score in scored.evidence.problems:
        return "resampling_failed"
    return "no_request" if scored.turn.request is None else "not_resampled"


def _of_outcomes(scored: StoredAnswer) -> str:
    if not has_outcomes(scored.assessment.tools):
        return "no_outcomes"
    return _of_draws(scored, "marginal_entropy", has_draws=False)


def _of_call(scored: StoredAnswer) -> str:
    if scored.turn.call_tokens:
        return "unusable_logprobs"
    return "no_call" if scored.assessment.predicted_class is None else "no_logprobs"
