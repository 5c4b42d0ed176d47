"""Turns hashed words and tools into a few dozen numbers that the risk model can weigh.

Their main directions of variation stand in for thousands of terms. No label is used to find them.
"""

from binascii import a2b_base64
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from sidecar.calibration.model import WordWeights
from sidecar.calibration.terms import TERM_COUNT
from sidecar.calibration.traffic import Floats, Integers

# Packed by `packed_terms`; None where the text has been removed.
Packed = NDArray[np.object_]

_MIN_ANSWERS = 3  # A rarer term teaches nothing, and might tell of one user.
_MAX_TERMS = 2000
_MAX_ROWS = 2000
_DIRECTIONS = 64
_REFINEMENTS = 2


@dataclass(frozen=True)
class WordComponents:
    terms: Integers
    loadings: Floats  # A row for each term, a column for each direction.
    centre: Floats  # The mean answer, by term.

    def numbers(self, packed: Packed) -> Floats:
        return _projected(_matrix(packed, self.terms), self.centre, self.loadings)

    def vocabulary(self, coefficients: Floats, variance: float) -> WordWeights:
        weights = np.round(self.loadings @ coefficients, 4)
        by_term = dict(zip(self.terms.tolist(), weights.tolist(), strict=True))
        return WordWeights(by_term, float(self.centre @ weights), variance)


def directions_of(packed: Packed) -> WordComponents | None:
    """By subspace iteration, which is exact while there are no more answers than directions."""
    packed = packed[:: -(-len(packed) // _MAX_ROWS)]
    counts = np.bincount(_unpacked(packed)[1], minlength=TERM_COUNT)
    varying = np.flatnonzero((counts >= _MIN_ANSWERS) & (counts < len(packed)))
    terms = np.sort(varying[np.argsort(-counts[varying], kind="stable")[:_MAX_TERMS]])
    if not len(terms):
        return None
    rows = _matrix(packed, terms)
    rows = rows[np.diff(rows.indptr) > 0]
    centre = np.asarray(rows.mean(axis=0))
    count = min(_DIRECTIONS, *rows.shape)
    mixes = np.random.default_rng(0).standard_normal((rows.shape[0], count))
    for _ in range(1 + _REFINEMENTS):
        loadings = np.linalg.qr(rows.T @ mixes - np.outer(centre, mixes.sum(axis=0))).Q
        mixes = _projected(rows, centre, loadings)
    return WordComponents(terms, loadings, centre)


def effects(vocabulary: WordWeights, packed: Packed) -> Floats:
    """`WordWeights.effect` for many answers at once."""
    rows = _matrix(packed, np.array(list(vocabulary.weights)))
    sums = rows @ np.array(list(vocabulary.weights.values()))
    return np.where(np.diff(rows.indptr) > 0, sums - vocabulary.centre, 0.0)


def _projected(rows: csr_array, centre: Floats, loadings: Floats) -> Floats:
    """An answer with no known term counts as the mean answer."""
    known = np.diff(rows.indptr) > 0
    return np.asarray(rows @ loadings - np.outer(known, centre @ loadings))


def _matrix(packed: Packed, terms: Integers) -> csr_array:
    """A row of length 1 for each answer, over those of its terms that are among `terms`."""
    rows, found = _unpacked(packed)
    columns = np.full(TERM_COUNT, -1, dtype=np.int32)
    columns[terms] = np.arange(len(terms))
    known = columns[found] >= 0
    sizes = np.bincount(rows[known], minlength=len(packed))
    values = np.repeat(np.maximum(sizes, 1) ** -0.5, sizes)
    starts = np.append(0, np.cumsum(sizes))
    return csr_array((values, columns[found[known]], starts), shape=(len(packed), len(terms)))


def _unpacked(packed: Packed) -> tuple[NDArray[np.int32], NDArray[np.uint16]]:
    """Every term, with the number of its row."""
    each = [a2b_base64(text) if text else b"" for text in packed]
    rows = np.repeat(np.arange(len(each), dtype=np.int32), [len(data) // 2 for data in each])
    return rows, np.frombuffer(b"".join(each), dtype="<u2")
