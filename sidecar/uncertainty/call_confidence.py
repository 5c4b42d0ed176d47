"""The probability that the model gave to the tool or route that it served."""

import math
import re
from collections.abc import Sequence

from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.likelihood import (
    TRIMMED,
    UNUSABLE,
    are_trimmed,
    request_of,
    served_tokens,
    total_logprob,
    trims_hard,
)
from sidecar.uncertainty.thinking import spelled, tokens_within, visible_text, visible_tokens
from sidecar.uncertainty.votes import route_of, served_calls

_CLASS_NAME = re.compile(r"[A-Za-z/][\w/-]{0,63}")
_CALL_MARKUP = ("<", "[", "{", "`")


def call_confidence(served: ScoreValue, turn: Turn, evidence: Evidence) -> ScoreValue:
    """From the served call's own logprobs, or else from weighing the offered tools again."""
    if served.value is not None or not evidence.call_odds:
        return served
    calls = served_calls(turn)
    odds = evidence.call_odds.get(calls[0].name) if calls else 1 - sum(evidence.call_odds.values())
    return served if odds is None else ScoreValue(min(max(odds, 0.0), 1.0), "exact", resampled=True)


def served_confidence(turn: Turn) -> ScoreValue:
    estimate = _from_logprobs(turn)
    # A call's markup and arguments are often certain, so only a low top_p suggests trimming.
    request = turn.call_request or request_of(turn)
    if estimate.value != 1 or not trims_hard(request):
        return estimate
    logprobs = [token.logprob for token in turn.call_tokens or turn.tokens or ()]
    return missing(f"the call's logprobs {TRIMMED}") if are_trimmed(logprobs, request) else estimate


def _from_logprobs(turn: Turn) -> ScoreValue:
    if turn.call_tokens:
        return _of_call(turn, visible_tokens(turn.call_tokens))
    if any(not use.retriever for use in turn.tools):
        return missing(turn.gaps.get("call_logprobs", "the tool call has no logprobs"))
    answer = visible_text(turn.answer or "")
    decision = answer if _CLASS_NAME.fullmatch(answer) else route_of(answer)
    if decision is None:
        return missing(
            turn.gaps.get(
                "tools",
                "no tool was called, and the reply is not a choice such as a route or a class",
            )
        )
    spelling = _spelling(served_tokens(turn) or (), decision)
    if not spelling:
        return missing("the route has no logprobs with token texts: attach them with sidecar.sdk")
    return _probability(spelling, "choice")


def _of_call(turn: Turn, tokens: Sequence[Token]) -> ScoreValue:
    text = spelled(tokens)
    if not text:
        return _probability(tokens, "whole_call")
    calls = served_calls(turn)
    spellings = [_spelling(tokens, name) for name in sorted({call.name for call in calls})]
    if not spellings or not all(spellings):
        return missing("the server's logprobs do not cover the name of the tool that was called")
    chosen = [token for spelling in spellings for token in spelling]
    # The token that opens the markup is the decision to call a tool at all.
    if text.lstrip().startswith(_CALL_MARKUP) and all(token is not tokens[0] for token in chosen):
        chosen.append(tokens[0])
    return _probability(chosen, "choice")


def _spelling(tokens: Sequence[Token], name: str) -> list[Token]:
    """The tokens of a name, and of the character that ends it: `pay` might have been `pay_all`."""
    text, escaped = spelled(tokens), re.escape(name)
    found = re.search(rf"""(?<=["']){escaped}["'](?!\s*:)""", text) or re.search(
        rf"(?<!\w){escaped}(?:\W|$)", text
    )
    return tokens_within(tokens, [found.span()]) if found else []


def _probability(tokens: Sequence[Token], method: str) -> ScoreValue:
    total = total_logprob([token.logprob for token in tokens])
    if total is None:
        return missing(f"the call's logprobs {UNUSABLE}")
    return ScoreValue(math.exp(total), method)
