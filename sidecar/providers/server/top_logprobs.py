"""The odds of a few possible replies, from the top logprobs along one."""

import math
import re
from collections.abc import Sequence

from sidecar.providers.model import ReplyProbabilities
from sidecar.providers.server.api import ApiResponse, Position

_ROUNDING = 1e-3


def probabilities_along(response: ApiResponse, options: Sequence[str]) -> ReplyProbabilities:
    """Credit each token that was not drawn to the one option that it leads to.

    A server does not show how such a branch goes on, so it is taken to end as its option does.
    That is trusted only when the drawn reply is itself an option. A branch that could lead to
    several options, or to none, is left out, and the caller samples if too much is.
    """
    choice = response.completions[0]
    if choice.text not in options or choice.cut or choice.filtered or choice.broken:
        return ReplyProbabilities(problem="the reply was none of the options")
    positions = _visible(response.positions, choice.text)
    if not positions or not all(map(_is_distribution, positions)):
        return ReplyProbabilities(problem="the server gave no usable top logprobs")
    probabilities = dict.fromkeys(options, 0.0)
    lengths = {choice.text: len(positions)}
    written, reach = "", 1.0
    for position in positions:
        for other in position.top_logprobs or ():
            if other.token != position.token and (option := _goal(written + other.token, options)):
                probabilities[option] += reach * _probability(other.logprob)
        written += position.token
        reach *= _probability(position.logprob)
    probabilities[choice.text] += reach
    return ReplyProbabilities(probabilities, lengths=lengths)


def _visible(positions: list[Position], reply: str) -> list[Position]:
    """The positions that spell the reply, without an end token; none if they spell another text."""
    written = ""
    for count, position in enumerate(positions, 1):
        written += position.token
        if written.strip() == reply:
            return positions[:count]
    return []


def _is_distribution(position: Position) -> bool:
    top = position.top_logprobs or []
    logprobs = [each.logprob for each in (position, *top)]
    if len(top) < 2 or any(logprob is not None and logprob > _ROUNDING for logprob in logprobs):
        return False
    return sum(_probability(each.logprob) for each in top) <= 1 + _ROUNDING


def _probability(logprob: float | None) -> float:
    return 0.0 if logprob is None else math.exp(min(logprob, 0.0))


def _goal(start: str, options: Sequence[str]) -> str | None:
    start = start.strip()
    reachable = [option for option in options if start and option.startswith(start)]
    spellings = {re.sub(r"\W+$", "", option.casefold()) for option in reachable}
    return min(reachable, key=len) if len(spellings) == 1 else None
