"""Predictive entropy: minus the mean, over replies, of the mean token logprob."""

from collections.abc import Sequence

from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.uncertainty.estimate import Estimate, missing
from sidecar.uncertainty.thinking import has_thoughts, spelled, visible_logprobs

# Servers write -9999 or -3.4e38 for "not known". No token that was drawn is that unlikely.
_SENTINEL = -1000.0
# Half-precision arithmetic puts a certain token a little above zero.
_ROUNDING = 1e-3

UNUSABLE = "hold a placeholder such as -9999, NaN or a positive value; check the model server"
_NO_LOGPROBS = (
    "the answer has no logprobs: ask the model for them and attach them with sidecar.sdk "
    "or as token_logprobs, or add a backend that resamples"
)
_UNSPLITTABLE = (
    "the logprobs cover <think> text and have no token texts to tell it apart: "
    "send only the logprobs of the visible answer"
)


def total_logprob(logprobs: Sequence[float | None]) -> float | None:
    """None when there is no logprob, or when any one of them cannot be real."""
    total = 0.0
    for logprob in logprobs:
        if logprob is None or not _SENTINEL < logprob <= _ROUNDING:
            return None
        total += logprob
    return min(total, 0.0) if logprobs else None


def mean_surprise(replies: Sequence[Sequence[float | None]]) -> float | None:
    """None when any reply is unusable: those are the unlikely ones, so the rest would flatter."""
    surprise = 0.0
    for logprobs in replies:
        total = total_logprob(logprobs)
        if total is None:
            return None
        surprise -= total / len(logprobs)
    return surprise / len(replies)


def served_entropy(turn: Turn) -> Estimate:
    if not turn.tokens:
        return missing(turn.gaps.get("logprobs", _NO_LOGPROBS))
    if has_thoughts(turn.answer or "") and not spelled(turn.tokens):
        return missing(_UNSPLITTABLE)
    logprobs = visible_logprobs(turn.tokens)
    if not logprobs:
        return missing("the logprobs cover only <think> text: raise the app's token limit")
    value = mean_surprise([logprobs])
    return missing(f"the logprobs {UNUSABLE}") if value is None else Estimate(value, "served")


def predictive_entropy(served: Estimate, evidence: Evidence) -> Estimate:
    """Exact for a closed set, else from the samples with logprobs, else from the served answer."""
    if evidence.token_entropy is not None:
        return Estimate(evidence.token_entropy, "exact", resampled=True)
    replies = [
        sample.token_logprobs for sample in evidence.samples if sample.token_logprobs is not None
    ]
    problem = evidence.problems.get("predictive_entropy")
    if replies:
        value = mean_surprise(replies)
        if value is not None:
            return Estimate(value, "samples", resampled=True)
        problem = f"a sample's logprobs are empty, or {UNUSABLE}"
        if served.value is not None:
            return Estimate(served.value, served.method, note=f"the samples are unused: {problem}")
    return missing(problem) if problem and served.value is None else served
