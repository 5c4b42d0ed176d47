"""The terms of a service's past requests, each with the runs that have it."""

from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[Any]


class TermTable:
    """Numbers the terms in use. A term's postings are the slots of its runs, oldest first."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.postings: list[array[int]] = []
        self.hashes: Numbers = np.zeros(16, np.uint32)
        self.counts: Numbers = np.zeros(16, np.int32)
        self._free: list[int] = []

    def add(self, request: Sequence[int], slot: int) -> Numbers:
        known, postings = self.numbers, self.postings
        numbers = [known[term] if term in known else self._number(term) for term in request]
        for number in numbers:
            postings[number].append(slot)
        terms = np.array(numbers, np.int32)
        self.counts[terms] += 1
        return terms

    def discount(self, terms: Numbers) -> list[int]:
        """Gives the terms whose postings now hold many slots of runs that are gone."""
        self.counts[terms] -= 1
        stale = []
        for number, count in zip(terms.tolist(), self.counts[terms].tolist(), strict=True):
            if not count:
                del self.numbers[int(self.hashes[number])], self.postings[number][:]
                self.hashes[number] = 0
                self._free.append(number)
            elif len(self.postings[number]) > count * 1.25 + 2:
                stale.append(number)
        return stale

    def _number(self, term: int) -> int:
        if not self._free:
            self._free.append(len(self.postings))
            self.postings.append(array("I"))
            if len(self.postings) > len(self.counts):
                self.hashes, self.counts = _doubled(self.hashes), _doubled(self.counts)
        number = self.numbers[term] = self._free.pop()
        self.hashes[number] = term
        return number


def _doubled(column: Numbers) -> Numbers:
    return np.pad(column, (0, len(column)))
