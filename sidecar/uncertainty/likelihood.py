"""Predictive entropy: minus the mean, over replies, of the mean token logprob."""

from collections.abc import Sequence

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.thinking import has_thoughts, reply_tokens, spelled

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
_MORE_THAN_THE_REPLY = (
    "the logprobs cover much more than the reply, such as a model's reasoning, and the reply's own "
    "cannot be found among them: send only the logprobs of the visible answer"
)
TRIMMED = (
    "are nearly all exactly 0, as when a server reports them after top_p or a temperature of 0 "
    "has removed the other tokens: have it report raw logprobs, or add a backend that resamples"
)
# From here up, a token that top_p leaves alone was nearly certain anyway.
_HARMLESS_TOP_P = 0.9
_COLD = 0.5
_FEW_TOKENS = 5
_MANY_TOKENS = 12
_MANY_ZEROS = 20
_NEARLY_ALL = 0.8
# Trimming only hides doubt, so this much of it is worth reporting all the same.
_PLAINLY_UNSURE = 1.0


def are_trimmed(logprobs: Sequence[float | None], request: ChatRequest | None = None) -> bool:
    """A sure model has some exact zeros too, but among many values just below zero."""
    zeros = logprobs.count(0)
    if not zeros or any(each and -_ROUNDING < each < 0 for each in logprobs):
        return False
    if trims_hard(request):
        return 2 * zeros >= len(logprobs)
    if request and request.temperature is not None and request.temperature < _COLD:
        return zeros >= max(_FEW_TOKENS, _NEARLY_ALL * len(logprobs))
    # A record, and many a trace, does not say how the reply was drawn.
    if (request is None or request.top_p is None) and zeros >= _MANY_ZEROS:
        return zeros >= _NEARLY_ALL * len(logprobs)
    return zeros == len(logprobs) >= _MANY_TOKENS


def trims_hard(request: ChatRequest | None) -> bool:
    return request is not None and request.top_p is not None and request.top_p < _HARMLESS_TOP_P


def request_of(turn: Turn) -> ChatRequest | None:
    return turn.request or turn.partial_request


def served_tokens(turn: Turn) -> Sequence[Token] | None:
    # An answer that the trace cut short is no guide to which tokens are its own.
    return reply_tokens(turn.tokens or (), None if "answer" in turn.gaps else turn.answer)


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


def served_entropy(turn: Turn) -> ScoreValue:
    if not turn.tokens:
        return missing(turn.gaps.get("logprobs", _NO_LOGPROBS))
    if has_thoughts(turn.answer or "") and not spelled(turn.tokens):
        return missing(_UNSPLITTABLE)
    tokens = served_tokens(turn)
    if tokens is None:
        return missing(_MORE_THAN_THE_REPLY)
    if not tokens:
        return missing("the logprobs cover only <think> text: raise the app's token limit")
    logprobs = [token.logprob for token in tokens]
    value = mean_surprise([logprobs])
    if value is None:
        return missing(f"the logprobs {UNUSABLE}")
    if value <= _PLAINLY_UNSURE and are_trimmed(logprobs, request_of(turn)):
        return missing(f"the logprobs {TRIMMED}")
    return ScoreValue(value, "served")


def predictive_entropy(served: ScoreValue, evidence: Evidence) -> ScoreValue:
    """Exact for a closed set, else from the samples with logprobs, else from the served answer."""
    if evidence.token_entropy is not None:
        return ScoreValue(evidence.token_entropy, "exact", resampled=True)
    replies = [
        sample.token_logprobs for sample in evidence.samples if sample.token_logprobs is not None
    ]
    problem = evidence.problems.get("predictive_entropy")
    if replies:
        value = mean_surprise(replies)
        if value is None:
            problem = f"a sample's logprobs are empty, or {UNUSABLE}"
        elif value <= _PLAINLY_UNSURE and all(map(are_trimmed, replies)):
            problem = f"the samples' logprobs {TRIMMED}"
        else:
            return ScoreValue(value, "samples", resampled=True)
        if served.value is not None:
            return ScoreValue(
                served.value, served.method, note=f"the samples are unused: {problem}"
            )
    return missing(problem) if problem and served.value is None else served
