"""Answers that come from a closed set, whose distribution can be computed and need not be drawn."""

import math
import re
from collections.abc import Sequence

from sidecar.domain.turn import Turn
from sidecar.providers.model import ReplyProbabilities
from sidecar.uncertainty import visible_text

# Past these, weighing every option costs more than sampling, and seldom holds the mass.
_MAX_ANSWER = 160
_MAX_OPTIONS = 160
_BINARY = (("yes", "no"), ("true", "false"))
_MARKS = " \t\n.!\"'`*"


def closed_options(turn: Turn, labels: Sequence[str]) -> dict[str, str]:
    """Each likely reply, with the label that it states. Empty when the answer is free text."""
    answer = (turn.answer or "").strip()
    if len(answer) > _MAX_ANSWER or visible_text(answer) != answer or "answer" in turn.gaps:
        return {}
    offered = [tool.name for tool in turn.request.tools] if turn.request else []
    for candidates in (labels, offered):
        if options := _options(answer, candidates):
            return options
    # Inside a sentence, "no" is as often a word as an answer.
    bare = answer.strip(_MARKS).casefold()
    return next((_options(answer, pair) for pair in _BINARY if bare in pair), {})


def outcomes_of(
    odds: ReplyProbabilities, options: dict[str, str], mass: float
) -> dict[str, float] | None:
    """The probability of each label, when together they hold at least `mass`."""
    outcomes = dict.fromkeys(options.values(), 0.0)
    for option, probability in odds.probabilities.items():
        outcomes[options[option]] += probability
    return outcomes if sum(outcomes.values()) >= mass else None


def token_entropy(odds: ReplyProbabilities) -> float | None:
    """What predictive entropy estimates: the expected surprise of a reply, for each token.

    Where the length of an option is not known, it is taken to be that of the longest known.
    """
    if not odds.lengths:
        return None
    longest = max(odds.lengths.values())
    likely = {option: p for option, p in odds.probabilities.items() if p > 0}
    surprise = sum(
        -p * math.log(p) / max(odds.lengths.get(option, longest), 1) for option, p in likely.items()
    )
    return max(surprise / sum(likely.values()), 0.0)


def _options(answer: str, labels: Sequence[str]) -> dict[str, str]:
    """The served wording around each label, and then each label alone."""
    mention = _only_mention(answer, labels)
    if mention is None or len(labels) < 2:
        return {}
    before, after = answer[: mention.start()], answer[mention.end() :]
    served = next(label for label in labels if label.casefold() == mention[0].casefold())
    wrapped = {before + _cased_like(mention[0], served, label) + after: label for label in labels}
    bare = {
        spelling + end: label
        for label in labels
        for spelling in (label, _capitalised(label))
        for end in ("", ".")
    }
    # Labels that differ only in case keep their own spelling.
    whole = bare | wrapped | {label: label for label in labels}
    return next((each for each in (whole, wrapped) if len(each) <= _MAX_OPTIONS), {})


def _only_mention(answer: str, labels: Sequence[str]) -> re.Match[str] | None:
    longest_first = sorted(filter(None, labels), key=len, reverse=True)
    if not longest_first:
        return None
    pattern = rf"(?<!\w)(?:{'|'.join(map(re.escape, longest_first))})(?!\w)"
    spellings = {label.casefold() for label in labels}
    mentions = list(re.finditer(pattern, answer, re.IGNORECASE))
    return mentions[0] if len(mentions) == 1 and mentions[0][0].casefold() in spellings else None


def _cased_like(mention: str, served: str, label: str) -> str:
    """The label, changed as the served label was when it was written."""
    if label == served:
        return mention
    for change in (str, _capitalised, str.lower, str.upper, str.title):
        if change(served) == mention:
            return change(label)
    return label


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
