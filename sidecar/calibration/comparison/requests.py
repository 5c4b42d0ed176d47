"""Kinds of request, known by a key word that people can read and search for."""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sidecar.calibration.comparison.results import RequestChange
from sidecar.calibration.comparison.sample import AnswerSample, Objects, rows_by_name
from sidecar.calibration.traffic import Floats, Mask
from sidecar.calibration.weights import effective_size
from sidecar.signals.words import FUNCTION_WORDS, word_set, words_in

_SAYS_NOTHING = FUNCTION_WORDS | word_set(
    """want need like help know tell give get make let see look looking trying able use using one
    two now new following based provide still well right go ahead thing way much many
    find check create send show write take put say ask redacted secret"""
)
_ADDRESS = re.compile(r"\S+(?:@|://|\w\.\w)\S+")  # Of a site, a mailbox or a file.
_MOST_WORDS = 400
_MOST_COMMON = 0.6  # A word that more requests have is the app's own template.
_LEAST_TROUBLED = 3
_COMPANION = 0.5
_OVERLAP = 0.5
# Hundreds of words are tested, so a shift must be both large and far beyond chance.
_LEAST_SHIFT = 0.1
_LEAST_DEVIATIONS = 4.0
_MOST_SHIFTS = 5
_MOST_OPENINGS = 1000


class RequestKind(NamedTuple):
    """The requests that have the first word. Most of them have the others too."""

    words: tuple[str, ...]
    rows: Mask


def key_words(sample: AnswerSample, questions: Mapping[str, str]) -> Objects:
    """For each row the words of its question, which `questions` has by id."""

    def of(question: str) -> set[str]:
        words = set(words_in(_ADDRESS.sub(" ", question))) - _SAYS_NOTHING
        return {word for word in words if word.isalpha() and (len(word) > 2 or not word.isascii())}

    found = (of(questions.get(each, "")) for each in sample.ids)
    return np.fromiter(found, dtype=object, count=len(sample))


def troubled_kinds(words: Objects, mass: Floats, troubled: Mask, most: int) -> list[RequestKind]:
    """One after another, the word that holds the most trouble which no earlier one holds."""
    having = {
        word: rows
        for word, rows in rows_by_name(words, _MOST_WORDS).items()
        if mass[rows].sum() <= _MOST_COMMON * mass.sum()
    }
    if not having:
        return []
    names, table = list(having), np.array(list(having.values()))
    # A word must do better than hold trouble at half the usual rate, or any common one would win.
    worth = mass * (troubled - np.average(troubled, weights=mass) / 2)
    kinds: list[RequestKind] = []
    free = np.ones(len(mass), dtype=bool)
    while len(kinds) < most:
        own = table & free
        is_new = own.sum(1) >= _OVERLAP * table.sum(1)
        gains = (own @ worth) * (is_new & ((own & troubled).sum(1) >= _LEAST_TROUBLED))
        if gains.max() <= 0:
            break
        best = int(gains.argmax())
        shared = (table & table[best]).sum(1) / np.maximum(table.sum(1), table[best].sum())
        near = [n for n in np.argsort(-shared, kind="stable") if n != best][:2]
        companions = (names[n] for n in near if shared[n] >= _COMPANION)
        kinds.append(RequestKind((names[best], *companions), table[best]))
        free &= ~table[best]
    return kinds


def openings(sample: AnswerSample) -> AnswerSample:
    """The earliest row of each conversation, so that the rows are independent."""
    order = np.argsort(sample.traffic.time, kind="stable")
    rows = np.zeros(len(sample), dtype=bool)
    rows[order[np.unique(sample.conversation[order], return_index=True)[1]]] = True
    first_turns = rows & (sample.turn == 1)
    chosen = first_turns if first_turns.sum() >= rows.sum() / 10 else rows
    return sample.where(chosen).thinned(_MOST_OPENINGS)


def request_changes(
    a: AnswerSample, b: AnswerSample, questions: Mapping[str, str]
) -> tuple[RequestChange, ...]:
    """Takes each side's `openings`. Answers whose text is gone do not count."""
    sides = [each.where(np.array([key in questions for key in each.ids], bool)) for each in (a, b)]
    if not all(map(len, sides)):
        return ()
    having = [rows_by_name(key_words(each, questions), 10 * _MOST_WORDS) for each in sides]
    spread = sum(1 / effective_size(each.traffic.mass) for each in sides)
    changes = []
    for word in sorted({word for rows in having for word in list(rows)[:_MOST_WORDS]}):
        one, other = (
            each.traffic.share(rows[word]) if word in rows else 0.0
            for each, rows in zip(sides, having, strict=True)
        )
        deviation = (max(one * (1 - one), other * (1 - other)) * spread) ** 0.5
        if abs(other - one) >= max(_LEAST_SHIFT, _LEAST_DEVIATIONS * deviation, 4 * spread):
            changes.append(RequestChange(word, one, other))
    return tuple(sorted(changes, key=lambda each: -abs(each.b - each.a))[:_MOST_SHIFTS])
