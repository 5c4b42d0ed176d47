"""The closed set that an answer is drawn from, and which of its labels a text asserts."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sidecar.domain.scores import Assessment, ToolReading
from sidecar.domain.turn import Turn
from sidecar.uncertainty.text import Words, opening_yes_or_no, words_of
from sidecar.uncertainty.thinking import visible_text
from sidecar.uncertainty.tools.distribution import OTHER

NEGATIONS = frozenset({"not", "no", "never", "non"})
# Words that can turn a mention into something less than an assertion.
_DOUBTS = NEGATIONS | frozenset(
    """? neither nor none nothing without unlikely improbable impossible unable unsure uncertain
    unclear unknown doubt doubtful hardly or either if unless whether but however although though
    except excluded excludes exclude rule ruled rules out than instead unlike like similar resembles
    low little least less free negative false wrong incorrect might may could maybe perhaps
    possibly couldn't nicht kein keine pas aucun niet geen nao n\u00e3o nunca ni \u043d\u0435
    """.split()  # noqa: SIM905
)
_YES_OR_NO = ("yes", "no")
_ALSO_WORDS = (("a",), ("i",), ("no",))
_BETWEEN = frozenset({"a", "an", "the", "be"})
# In a longer text a label may be an aside, and the rest may say much more.
_MAX_LENGTH = 300
_MAX_ASIDE = 12


class StatedLabel(NamedTuple):
    label: str
    negated: bool


def known_labels(turn: Turn, assessment: Assessment) -> tuple[str, ...]:
    """The closed set that the answer may be from: classes, or else yes and no."""
    labels = labels_of(turn, assessment.tools)
    is_yes_or_no = label_in(turn.answer or "", _YES_OR_NO) and not label_in(
        turn.answer or "", labels
    )
    return _YES_OR_NO if is_yes_or_no else labels


def label_in(text: str, labels: Sequence[str]) -> str | None:
    """The one label that a text asserts."""
    claim = claim_of(visible_text(text), labels)
    return claim.label if claim and not claim.negated else None


def labels_of(turn: Turn, readings: Iterable[ToolReading]) -> tuple[str, ...]:
    """The classes of the turn's classifiers, and the choices of its response format."""
    labels = [
        label
        for reading in readings
        if reading.kind == "categorical"
        for label in reading.distribution or ()
        if label != OTHER and not label.isdigit()
    ]
    if turn.request and turn.request.response_format:
        labels += _enumerated(turn.request.response_format)
    return tuple(dict.fromkeys(labels))


def claim_of(text: str, labels: Sequence[str]) -> StatedLabel | None:
    """The one label that a short text plainly asserts or denies."""
    if not labels or len(text) > _MAX_LENGTH:
        return None
    words, spellings = words_of(text), _spellings(tuple(labels))
    if opening := opening_yes_or_no(text):
        for spelling, label in spellings.get(opening, ()):
            if spelling == (opening,):
                return StatedLabel(label, negated=False)
    named, rest = _take_labels(words, spellings)
    if len(named) != 1 or len(rest) > _MAX_ASIDE:
        return None
    label, position = named.popitem()
    doubts = [index for index, word in enumerate(rest) if word in _DOUBTS]
    if not doubts:
        return StatedLabel(label, negated=False)
    direct = doubts[0] < position and _BETWEEN.issuperset(rest[doubts[0] + 1 : position])
    if len(doubts) == 1 and direct and rest[doubts[0]] in NEGATIONS:
        return StatedLabel(label, negated=True)
    return None


def _take_labels(
    words: Words, spellings: dict[str, list[tuple[Words, str]]]
) -> tuple[dict[str, int], list[str]]:
    """Each label in the text, with its place among the other words, and those other words."""
    named: dict[str, int] = {}
    rest: list[str] = []
    index = 0
    while index < len(words):
        for spelling, label in spellings.get(words[index], ()):
            # "A" and "no" are labels by themselves, and articles before another word.
            is_article = spelling in _ALSO_WORDS and index + 1 < len(words)
            if words[index : index + len(spelling)] == spelling and not is_article:
                named.setdefault(label, len(rest))
                index += len(spelling)
                break
        else:
            rest.append(words[index])
            index += 1
    return named, rest


@lru_cache(maxsize=256)
def _spellings(labels: tuple[str, ...]) -> dict[str, list[tuple[Words, str]]]:
    """By first word and longest first, so that "not spam" is found before "spam"."""
    by_first_word: dict[str, list[tuple[Words, str]]] = {}
    spelled = [(words_of(label), label) for label in labels]
    for words, label in sorted(spelled, key=lambda pair: -len(pair[0])):
        if words:
            by_first_word.setdefault(words[0], []).append((words, label))
    return by_first_word


def _enumerated(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("enum"), list):
            yield from (choice for choice in schema["enum"] if isinstance(choice, str))
        for part in schema.values():
            yield from _enumerated(part)
