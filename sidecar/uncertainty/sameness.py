"""Rules that say whether two replies mean the same, or that only a judge can tell."""

import re
from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

from msgspec import Struct

from sidecar.uncertainty.labels import NEGATIONS, StatedLabel, claim_of
from sidecar.uncertainty.structure import COMMENTARY, is_prose, plain, structure_of, to_json
from sidecar.uncertainty.text import Words, is_number, opening_yes_or_no, other_readings, words_of
from sidecar.uncertainty.thinking import visible_text

_POLARITY = {"yes": True, "true": True, "no": False, "false": False}
_ECHO = frozenset(
    {"it", "that", "this", "they", "there", "he", "she", "you", "is", "are", "was", "were", "not"}
    | {"do", "does", "did", "can", "has", "have", "will", "correct", "right", "indeed"}
)
_LEAD_INS = (("the", "answer", "is"), ("answer",), ("it", "is"), ("that", "is"))
_CURRENCIES = frozenset("$\u20ac\u00a3\u00a5\u20b9")
_MAGNITUDES = frozenset({"hundred", "thousand", "million", "billion", "k", "m", "bn", "/", ":"})


# What stands between the numbers of one amount, as in "1 hour 30 minutes".
_LARGER_UNITS = re.compile(
    r"h|hrs?|hours?|min(?:ute)?s?|days?|weeks?|months?|years?|ft|feet|foot|lbs?|pounds?|kg|km|m"
    r"|[\u4e07\u842c\u5104\u4ebf\u5343\u767e\ub9cc\uc5b5]|\u6642\u9593|\u5c0f\u65f6"
)


class Numbers(NamedTuple):
    """One way to read a text's numbers."""

    words: Words
    quantities: dict[str, set[str]]  # By unit.
    skeleton: Words  # Its words, with a mark for each number. Made once, since pairs are many.


class ReplyFacts(Struct, frozen=True):
    """What the rules can tell about one text."""

    text: str
    words: Words
    structure: Any
    claim: StatedLabel | None
    polarity: bool | None  # It opens with yes or no.
    numbers: tuple[Numbers, ...]  # As English reads them, and then as others might.


def read_reply(text: str, labels: Sequence[str]) -> ReplyFacts:
    text = visible_text(text)
    words = _without_lead_in(words_of(text))
    others = [_without_lead_in(words_of(reading)) for reading in other_readings(text)]
    return ReplyFacts(
        text=text,
        words=words,
        structure=structure_of(text),
        claim=claim_of(text, labels),
        polarity=_POLARITY.get(words[0] if len(words) == 1 else opening_yes_or_no(text) or ""),
        numbers=tuple(map(_numbers, (words, *others))),
    )


def same_meaning(a: ReplyFacts, b: ReplyFacts) -> bool | None:
    """None when no rule is sure."""
    if a.structure is not None and b.structure is not None:
        return _same_value(a.structure, b.structure)
    if not (a.words and b.words):
        return a.text == b.text
    if a.words == b.words:
        return True
    conflicts = (_numbers_conflict(x, y) for x, y in product(a.numbers, b.numbers))
    if all(conflicts) or _one_negates(a.words, b.words):
        return False
    if a.polarity is not None and b.polarity is not None:
        if a.polarity != b.polarity:
            return False
        if _ECHO.issuperset(a.words[1:] + b.words[1:]):
            return True
    if a.claim and b.claim:
        says_more = _has_two_clauses(a) and _has_two_clauses(b)
        return None if says_more and a.claim == b.claim else _same_claim(a.claim, b.claim)
    return False if _is_option_letter(a.words) and _is_option_letter(b.words) else None


def _without_lead_in(words: Words) -> Words:
    for lead_in in _LEAD_INS:
        if words[: len(lead_in)] == lead_in and len(words) > len(lead_in):
            return words[len(lead_in) :]
    return words


def _is_option_letter(words: Words) -> bool:
    return len(words) == 1 and len(words[0]) == 1 and words[0].isascii()


def _has_two_clauses(reply: ReplyFacts) -> bool:
    return "and" in reply.words or ";" in reply.text


def _same_claim(a: StatedLabel, b: StatedLabel) -> bool | None:
    if a.label == b.label:
        return a.negated == b.negated
    # Of two classes, "not spam" is "ham"; of three it is not.
    return None if a.negated != b.negated else False


def _numbers(words: Words) -> Numbers:
    skeleton = tuple("#" if is_number(word) else word for word in words)
    return Numbers(words, _quantities(words), skeleton)


def _quantities(words: Words) -> dict[str, set[str]]:
    quantities: dict[str, set[str]] = {}
    for index, word in enumerate(words):
        if is_number(word):
            before = words[index - 1] if index else ""
            after = " ".join(words[index + 1 : index + 3])
            unit = "" if _continues_an_amount(words, index) else _unit(before, after)
            quantities.setdefault(unit, set()).add(word)
    return quantities


def _continues_an_amount(words: Words, index: int) -> bool:
    lead = [word for word in words[max(index - 3, 0) : index] if word != "and"][-2:]
    return len(lead) == 2 and is_number(lead[0]) and _LARGER_UNITS.fullmatch(lead[1]) is not None


def _unit(before: str, after: str) -> str:
    first = after.partition(" ")[0]
    if before in _CURRENCIES:
        return before + (first if first in _MAGNITUDES else "")
    return after if first in ("\u00b0", "degrees") or first in _MAGNITUDES else first


def _numbers_conflict(a: Numbers, b: Numbers) -> bool:
    """Only numbers of one unit are compared, since 1 km is 1,000 m."""
    if not (a.quantities and b.quantities):
        return False
    if a.skeleton == b.skeleton:
        return a.words != b.words
    numbers_a, numbers_b = set().union(*a.quantities.values()), set().union(*b.quantities.values())
    return any(
        unit and a.quantities[unit] - numbers_b and b.quantities[unit] - numbers_a
        for unit in a.quantities.keys() & b.quantities.keys()
    )


def _one_negates(a: Words, b: Words) -> bool:
    """The texts are the same but for one "not"."""
    if abs(len(a) - len(b)) != 1:
        return False
    longer, shorter = (a, b) if len(a) > len(b) else (b, a)
    index = next((i for i, word in enumerate(shorter) if word != longer[i]), len(shorter))
    opens_with_no = index == 0 and longer[0] == "no" and len(shorter) > 1
    return (
        longer[index] in NEGATIONS and longer[index + 1 :] == shorter[index:] and not opens_with_no
    )


def _same_value(a: Any, b: Any) -> bool | None:
    if isinstance(a, dict) and isinstance(b, dict):
        keys_a, keys_b = _telling_keys(a), _telling_keys(b)
        return keys_a == keys_b and _all_same((a[key], b[key]) for key in keys_a)
    if isinstance(a, list) and isinstance(b, list):
        verdict = len(a) == len(b) and _all_same(zip(a, b, strict=True))
        # Order matters in a ranking, and not in a set.
        reordered = verdict is False and sorted(map(to_json, a)) == sorted(map(to_json, b))
        return None if reordered else verdict
    if isinstance(a, str) and isinstance(b, str) and (is_prose(a) or is_prose(b)):
        return same_meaning(read_reply(a, ()), read_reply(b, ()))
    if to_json(plain(a)) == to_json(plain(b)):
        return True
    # "1.200" may be 1200, which only a judge can tell.
    return None if _amounts(a) & _amounts(b) else False


def _amounts(value: Any) -> set[Words]:
    text = str(value) if type(value) in (str, int, float) else ""
    readings = map(words_of, (text, *other_readings(text)))
    return {words for words in readings if words and any(map(is_number, (words[0], words[-1])))}


def _telling_keys(value: dict[str, Any]) -> set[str]:
    present = {key for key, item in value.items() if item is not None}
    return present - COMMENTARY or present


def _all_same(pairs: Iterable[tuple[Any, Any]]) -> bool | None:
    verdicts = {_same_value(a, b) for a, b in pairs}
    if False in verdicts:
        return False
    return None if None in verdicts else True
