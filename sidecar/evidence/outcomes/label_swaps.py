"""Rewrites the text of a classifier's result so that it states another label.

The rival takes the recorded label's place and probability, so the result is as sure as it was.
"""

import json
import math
import re
from collections.abc import Iterable, Sequence

from sidecar.uncertainty.entropy import softmax
from sidecar.uncertainty.tools.vocabulary import LABEL_KEYS, NAME_KEYS

_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ANY_NUMBER = re.compile(rf"(?<![\w.]){_NUMBER}(?!\w)")
_ROW = re.compile(r"""\[[-+\d.eE\s,%"'\\]+\]""")
_BEFORE = r"(?:(?<!\w)|(?<=\\n)|(?<=prob_)|(?<=proba_)|(?<=probability_)|(?<=_of_))"
_AFTER = r"(?:(?!\w)|(?=_prob))"
_IS = r"""\\*["']?\s*[:=]\s*"""
_LABEL_KEY = "|".join(key.replace("_", "_?") for key in (*LABEL_KEYS, *NAME_KEYS))
_STATES = rf"(?<![a-z])(?:{_LABEL_KEY}|predicted_\w+|class_?(?:id|index|idx)|is_?\w+){_IS}"
_TRUTH = {"true": "false", "false": "true", "True": "False", "False": "True"}
# Shorter labels, such as A or no, are other words in another case.
_CASELESS_FROM = 4


def mentions(text: str, labels: Iterable[str]) -> list[re.Match[str]]:
    """Longest first, so that "not spam" is no mention of "spam"."""
    spelled = {form for label in labels if label for form in (label, json.dumps(label)[1:-1])}
    choices = "|".join(map(_pattern, sorted(spelled, key=len, reverse=True)))
    return list(re.finditer(f"{_BEFORE}(?:{choices}){_AFTER}", text)) if spelled else []


def swap_names(text: str, old: str, new: str, labels: Sequence[str], echoes: Sequence[str]) -> str:
    """`echoes` are inputs that the result repeats. Their words are not its labels."""
    if old in _TRUTH or old.isdigit():
        return _swap_bare(text, old, new)
    partners = {}
    for one, other in ((old, new), (new, old)):
        partners[json.dumps(one)[1:-1]] = json.dumps(other)[1:-1]
        partners[one] = json.dumps(other)[1:-1] if "\\u" in text else other
    blanked = text
    for echo in echoes:
        blanked = blanked.replace(echo, "\0" * len(echo))
    for found in reversed(mentions(blanked, [*labels, old, new])):
        text = text[: found.start()] + _partner(found[0], partners) + text[found.end() :]
    return flip_flags(text, (old, new))


def keep_key_order(text: str, old: str, new: str) -> str:
    """After `swap_names`, put the two entries of a map back where their keys were."""
    entries = [
        list(re.finditer(rf"""(?<=["']){re.escape(name)}{_IS}{_NUMBER}""", text))
        for name in (old, new)
    ]
    if any(len(found) != 1 for found in entries):
        return text
    return _exchange(text, entries[0][0].span(), entries[1][0].span())


def swap_in_rows(text: str, count: int, origin: int | None, position: int) -> str:
    """In each row of `count` numbers, move that at `origin`, or else the largest, to `position`."""

    def swapped(row: re.Match[str]) -> str:
        numbers = list(_ANY_NUMBER.finditer(row[0]))
        values = [float(number[0]) for number in numbers]
        # `classes: [0, 1]` names the columns, and stays.
        is_names = values == [values[0] + step for step in range(count)] if values else False
        if len(values) != count or position >= count or is_names:
            return row[0]
        top = origin if origin is not None and origin < count else values.index(max(values))
        return _exchange(row[0], numbers[top].span(), numbers[position].span())

    return _ROW.sub(swapped, text)


def complement(text: str, probability: float) -> str:
    """Write 1 - p for a lone probability, as the share, percentage or logit that it was."""
    numbers = list(_ANY_NUMBER.finditer(text))
    # Beside 0.7, a 70 is someone's age.
    has_share = any(_is_close(float(found[0]), probability) for found in numbers)
    for found in reversed(numbers):
        value, opposite = float(found[0]), found[0]
        decimals = 12 if "e" in found[0].lower() else len(found[0].partition(".")[2])
        may_be_other = not has_share or text.startswith("%", found.end())
        if _is_close(value, probability):
            opposite = f"{1 - value:.{decimals}f}"
        elif may_be_other and _is_close(value, 100 * probability):
            opposite = f"{100 - value:.{decimals}f}"
        elif may_be_other and _is_close(softmax([value, 0.0])[0], probability):
            opposite = found[0][1:] if value < 0 else f"-{found[0]}"
        text = text[: found.start()] + opposite + text[found.end() :]
    return text


def _is_close(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=1e-6)


def flip_flags(text: str, labels: Iterable[str]) -> str:
    """`"is_fraud": true` beside the label fraud says the same again."""
    names = "|".join(map(re.escape, labels))
    flag = rf"(?<![a-z])((?i:is_?(?:{names})){_IS})({'|'.join(_TRUTH)})\b"
    return re.sub(flag, lambda found: found[1] + _TRUTH[found[2]], text)


def _swap_bare(text: str, old: str, new: str) -> str:
    """A digit or a truth value is a label only in quotes, alone, or under a label's key."""
    partners = {old: new, new: old} | ({} if old.isdigit() else _TRUTH)
    either = "|".join(map(re.escape, partners))
    if text.strip() in partners:
        return partners[text.strip()]
    quoted = rf"""(["'])({either})(?=\\*["'])"""
    swapped = re.sub(quoted, lambda found: found[1] + partners[found[2]], text)
    keyed = rf"((?i:{_STATES}))({either})(?![\w.])"
    swapped = re.sub(keyed, lambda found: found[1] + partners[found[2]], swapped)
    if swapped != text or old.isdigit():
        return swapped
    return re.sub(rf"\b(?:{either})\b", lambda found: partners[found[0]], text, count=1)


def _pattern(label: str) -> str:
    return f"(?i:{re.escape(label)})" if len(label) >= _CASELESS_FROM else re.escape(label)


def _partner(written: str, partners: dict[str, str]) -> str:
    for change in (str, str.capitalize, str.upper, str.lower, str.title):
        for label, partner in partners.items():
            if change(label) == written:
                return change(partner)
    return written


def _exchange(text: str, one: tuple[int, int], other: tuple[int, int]) -> str:
    (a, b), (c, d) = sorted((one, other))
    return text if b > c else text[:a] + text[c:d] + text[b:c] + text[a:b] + text[d:]
