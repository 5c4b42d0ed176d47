"""The requests that resampling sends, and the samples that their replies become."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest
from sidecar.domain.evidence import Sample
from sidecar.domain.turn import Turn
from sidecar.parsing.json_values import clean_text
from sidecar.providers.meter import text_tokens
from sidecar.providers.model import Completion, is_cut_by_thoughts
from sidecar.uncertainty import visible_logprobs, vote_of
from sidecar.uncertainty.votes import served_calls

NO_RESULTS = (
    "every sample called a tool, because the request lacks the tools' results: "
    "record the messages of the final call"
)
_FILTERED = "replies that the server's content filter stopped are left out"
_REFUSED = "replies that the server marks as refusals are left out"
_BROKEN = "replies that the server broke off are left out"
_CUT = "replies that were cut at their length limit are left out: raise [resample] max_tokens"
CUT_IN_A_CALL = "replies that were cut inside a call are left out"
_CUT_BY_THOUGHTS = (
    "replies whose reasoning used up their length are left out: raise [resample] max_tokens"
)
_SPARE_TOKENS = 48


def first_call(turn: Turn) -> ChatRequest | str:
    """The request that opened the turn, before any tool ran; or why it cannot be put again."""
    request = turn.call_request or turn.request
    if request is None or not turn.question:
        return turn.gaps.get("question", "the question was not recorded")
    if not request.tools and "tool_definitions" in turn.gaps:
        return turn.gaps["tool_definitions"]
    asked = _asking(request, turn.question)
    if asked is None:
        return "the question is not in the request word for word, so it cannot be reworded there"
    later = (i for i, m in enumerate(request.messages) if i > asked and m.role == "assistant")
    return request_before(request, next(later, len(request.messages)))


def request_before(request: ChatRequest, place: int) -> ChatRequest:
    """The request that led to the assistant's message at a place in a later request.

    An app may forbid or force tools in its last call only, so a choice of tools is kept only if
    that message obeys it.
    """
    earlier = replace(request, messages=request.messages[:place])
    if place >= len(request.messages):
        return earlier
    called = {call.name for call in request.messages[place].tool_calls}
    obeys = request.tool_choice != ("none" if called else "required")
    if obeys and called <= set(request.allowed_tools or called):
        return earlier
    return replace(earlier, tool_choice=None, allowed_tools=())


def reworded(first: ChatRequest, question: str, variant: str) -> ChatRequest:
    """The question follows any context around it, so its last occurrence is the one swapped."""
    asked = _asking(first, question)
    messages = tuple(
        replace(message, content=variant.join((message.content or "").rsplit(question.strip(), 1)))
        if index == asked
        else message
        for index, message in enumerate(first.messages)
    )
    return replace(first, messages=messages)


def lacks_results(turn: Turn) -> bool:
    """Whether the turn called a tool, and yet its request ends with the user's message."""
    messages = turn.request.messages if turn.request else ()
    return bool(messages and messages[-1].role == "user" and served_calls(turn))


def sample_length(turn: Turn, most: int) -> int:
    """The app's own limit, or else twice what it was served: one rambling draw holds up a batch."""
    own = turn.request.max_tokens if turn.request else None
    if own and own > 0:
        return min(own, most)
    # An answer that the trace cut short says nothing of its length.
    return (
        most
        if "answer" in turn.gaps
        else min(_room(turn.answer or "", len(turn.tokens or ())), most)
    )


def allocate_samples(samples: int, weights: Sequence[float]) -> list[int]:
    """One draw for each weight, and each further draw where it cuts the variance most."""
    counts = [1] * len(weights)
    for _ in range(samples - len(weights)):
        gains = [weight**2 / (n * (n + 1)) for weight, n in zip(weights, counts, strict=True)]
        counts[gains.index(max(gains))] += 1
    return counts


def vote_length(turn: Turn, most: int) -> int:
    calls = served_calls(turn)
    if not calls:
        return sample_length(turn, most)
    written = preamble(turn) + msgspec.json.encode(calls).decode()
    return min(_room(written, len(turn.call_tokens or ())), most)


def preamble(turn: Turn) -> str:
    """What the model said before its first call. Some say what they are about to do."""
    calls, messages = served_calls(turn), turn.request.messages if turn.request else ()
    return next((m.content for m in messages if calls and m.tool_calls == calls and m.content), "")


def finished(
    completions: Sequence[Completion], *, whole: bool = False
) -> tuple[list[Completion], str | None]:
    """Those that say what the model meant, and a caveat if there were others.

    With `whole`, cut prose is left out too. It still shows that no tool was called.
    """
    faults = [_fault(each) or (_CUT if whole and each.cut else None) for each in completions]
    kept = [each for each, fault in zip(completions, faults, strict=True) if fault is None]
    return kept, "; ".join(sorted(set(filter(None, faults)))) or None


def _fault(completion: Completion) -> str | None:
    if completion.filtered:
        return _FILTERED
    if completion.refused:
        return _REFUSED
    if completion.broken:
        return _BROKEN
    if is_cut_by_thoughts(completion):
        return _CUT_BY_THOUGHTS
    return CUT_IN_A_CALL if completion.cut and completion.tool_calls else None


def sample_of(completion: Completion, turn: Turn) -> Sample:
    """Calling a tool, where the served reply answered, is one more thing that it can mean."""
    text = completion.text
    if completion.tool_calls:
        call = vote_of("", completion.tool_calls, turn)
        text = f"(calls {call.choice} with {call.parameters or 'no arguments'})"
    reply = None if completion.tool_calls else completion.text
    logprobs = visible_logprobs(completion.tokens or (), reply) or None
    return Sample(clean_text(text), logprobs, is_call=bool(completion.tool_calls))


def _asking(request: ChatRequest, question: str) -> int | None:
    asking = [
        index
        for index, message in enumerate(request.messages)
        if message.role == "user" and question.strip() in (message.content or "")
    ]
    return asking[-1] if asking and question.strip() else None


def _room(served: str, counted: int) -> int:
    return 2 * max(text_tokens(served), counted) + _SPARE_TOKENS
