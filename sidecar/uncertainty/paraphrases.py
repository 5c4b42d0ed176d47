"""Checks by rule that a variant still asks the question, before a judge is paid to."""

import re
from collections import Counter
from collections.abc import Iterable

from sidecar.domain.ids import digest
from sidecar.uncertainty.text import Words, is_number, words_of

_ANCHOR_WORDS = 3
_FILLER = frozenset(
    """a an the of is are was be has have had with and or for in on at by that which what whose
    i me my you your it its this do does can could would please how""".split()  # noqa: SIM905
)
_NEGATIONS = frozenset({"not", "no", "never", "without", "except"})
# What no rewording may touch: quotations, addresses, and names that mix letters with digits.
_VERBATIM = re.compile(r'"[^"]+"|`[^`]+`|\S+@\S+\w|https?://\S+\w|\b[A-Za-z]+[-_]?\d[A-Za-z\d]*')
_NUMBER = re.compile(r"(?<![\w.,:/-])\d+(?:\.\d+)?(?![\d:/-]|[.,]\d)")
_SLOT = re.compile("\ue000(\\d+)\ue001")


def distinct(question: str, candidates: Iterable[str]) -> list[str]:
    """Without those that repeat the question or each other, but for case and punctuation."""
    kept = {_key(question): question}
    for candidate in candidates:
        kept.setdefault(_key(candidate), candidate)
    return list(kept.values())[1:]


def keeps_the_facts(question: str, variant: str) -> bool:
    asked, reworded = words_of(question), words_of(variant)
    return (
        0 < len(variant) <= 2 * len(question) + 60
        and Counter(_numbers(asked)) == Counter(_numbers(reworded))
        and _numbers_keep_their_roles(asked, reworded)
        and _NEGATIONS.isdisjoint(asked) == _NEGATIONS.isdisjoint(reworded)
        and all(part.casefold() in variant.casefold() for part in _VERBATIM.findall(question))
    )


def keeps_the_words(question: str, variant: str) -> bool:
    """The cautious test of meaning, for when there is no judge."""
    return set(_content(words_of(question))) - {"?"} <= set(words_of(variant))


class QuestionTemplate:
    """A question with slots for its numbers. Questions of one shape share their variants."""

    def __init__(self, question: str) -> None:
        numbers = _NUMBER.findall(question)
        # Two equal numbers could not be told apart in a variant.
        self._numbers = numbers if len(set(numbers)) == len(numbers) else []
        self.text = self._with_slots(question)

    def empty(self, variant: str) -> str | None:
        """The variant with slots, or None when it does not spell each number exactly once."""
        if self._numbers and sorted(_NUMBER.findall(variant)) != sorted(self._numbers):
            return None
        return self._with_slots(variant)

    def fill(self, template: str) -> str:
        numbers = {str(index): number for index, number in enumerate(self._numbers)}
        return _SLOT.sub(lambda slot: numbers.get(slot[1], slot[0]), template)

    def _with_slots(self, text: str) -> str:
        if not self._numbers:
            return text
        return _NUMBER.sub(lambda number: f"\ue000{self._numbers.index(number[0])}\ue001", text)


def _key(text: str) -> Words:
    return tuple(word for word in words_of(text) if word != "?")


def _numbers(words: Words) -> list[str]:
    return [word for word in words if is_number(word)]


def _content(words: Words) -> list[str]:
    return [word for word in words if word not in _FILLER]


def _numbers_keep_their_roles(asked: Words, reworded: Words) -> bool:
    """In "length 6 and width 2" each number has a word of its own. None may take another's."""
    before, after = _leads(asked), _leads(reworded)
    same_order = _numbers(asked) == _numbers(reworded)
    owners = {word: number for number, lead in before.items() for word in lead}
    shared = Counter(word for lead in before.values() for word in set(lead))
    for number, lead in after.items():
        named = [owners[word] for word in lead if shared[word] == 1]
        if named[-1:] != [number] and (named or not same_order):
            return False
        if len(after) > 1 and _is_requalified(before[number], lead, asked):
            return False
    return True


def _is_requalified(lead: list[str], new_lead: list[str], asked: Words) -> bool:
    """As when "sepal length" becomes "petal length", which NLI models let through."""
    if len(lead) < 2 or len(new_lead) < 2 or lead[-1] != new_lead[-1] or not lead[-1].isalpha():
        return False
    return lead[-2] not in new_lead and new_lead[-2] not in asked


def _leads(words: Words) -> dict[str, list[str]]:
    """The words that lead up to each number. The unit of the number before is not one of them."""
    leads: dict[str, list[str]] = {}
    start = 0
    for index, word in enumerate(words):
        if is_number(word):
            stretch = words[start:index]
            unit = 1 if start and len(stretch) > 1 else 0
            leads.setdefault(word, []).extend(_content(stretch[unit:])[-_ANCHOR_WORDS:])
            start = index + 1
    return leads


def question_key(question: str) -> str:
    """The start of the cache key of a question's variants, by which they can be erased."""
    return digest(QuestionTemplate(question.strip()).text)
