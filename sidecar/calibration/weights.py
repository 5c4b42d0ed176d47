"""Weights labels against all traffic, in strata of the flag as shown and a score.

People label what was flagged, and the top of a queue before the rest. Within a stratum, who gets
a label is taken to be unrelated to being wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from sidecar.calibration.traffic import Floats, Integers, Mask, Traffic, mass_bins, totals

BINS = 20
_LABELS_PER_STRATUM = 10
# Twice the log-likelihood ratio above which two ranges are labelled at different rates: chance
# exceeds it in about 1 of 500 evenly labelled levels.
_UNEVEN = 14.0


@dataclass(frozen=True)
class Weighting:
    """`weights` is 0 without a label, and sums to the traffic that labels can speak for."""

    weights: Floats
    blocks: Integers  # Ranges, within one flag, that are labelled at one rate.
    covered: Mask  # The row's block has a label.
    bare: Integers  # Numbers each run of score bins that has no label; -1 elsewhere.


def weigh(traffic: Traffic, score: Floats) -> Weighting:
    labelled = traffic.labelled
    blocks, strata = np.zeros((2, len(traffic)), dtype=np.intp)
    bare = np.full(len(traffic), -1, dtype=np.intp)
    # Where a flag has been changed, labels were chosen under both.
    shown = (traffic.group * 3 + traffic.flag) * 4 + traffic.first_flag + 1
    levels = shown * 2 + np.isnan(score)
    order = np.argsort(levels, kind="stable")
    by_level = np.split(order, np.flatnonzero(np.diff(levels[order])) + 1) if len(order) else []
    for number, rows in enumerate(by_level):
        bins = mass_bins(np.nan_to_num(score[rows]), traffic.mass[rows], BINS)
        counts, masses = totals(bins, labelled[rows]), totals(bins, traffic.mass[rows])
        edges = [0, *_rate_changes(counts, masses, 0), len(counts)]
        starts = [start for a, b in pairwise(edges) for start in _strata(counts, a, b)]
        blocks[rows] = number * BINS + np.searchsorted(edges, bins, side="right") - 1
        strata[rows] = number * BINS + np.searchsorted(starts, bins, side="right") - 1
        bare[rows] = np.where(counts == 0, number * BINS + np.cumsum(counts > 0), -1)[bins]
    total = totals(strata, traffic.mass)[strata]
    seen = totals(strata, traffic.mass * labelled)[strata]
    weights = np.zeros(len(traffic))
    weights[labelled] = traffic.mass[labelled] * total[labelled] / seen[labelled]
    return Weighting(weights, blocks, seen > 0, bare)


def _rate_changes(counts: Floats, masses: Floats, offset: int) -> list[int]:
    """The bins at which the rate of labelling changes, by binary segmentation."""
    total = counts.sum()
    if len(counts) < 2 or total == 0:
        return []
    left, share = np.cumsum(counts)[:-1], np.cumsum(masses)[:-1] / masses.sum()
    right = total - left
    evidence = xlogy(left, left / total / share) + xlogy(right, right / total / (1 - share))
    if 2 * evidence.max() < _UNEVEN:
        return []
    cut = int(evidence.argmax()) + 1
    return [
        *_rate_changes(counts[:cut], masses[:cut], offset),
        offset + cut,
        *_rate_changes(counts[cut:], masses[cut:], offset + cut),
    ]


def _strata(counts: Floats, start: int, stop: int) -> Iterator[int]:
    """The first bin of each stratum in a block, joining bins until each has enough labels."""
    yield start
    held, left = 0.0, counts[start:stop].sum()
    for position in range(start, stop):
        if min(held, left) >= _LABELS_PER_STRATUM:
            yield position
            held = 0
        held += counts[position]
        left -= counts[position]


def strength(values: Floats, wrong: Floats) -> float:
    """How surely a score is related to errors: the size of the score test's z."""
    known = ~(np.isnan(values) | np.isnan(wrong))
    values, wrong = values[known], wrong[known]
    if len(values) < 2 or np.ptp(values) < 1e-9 or np.ptp(wrong) == 0:
        return 0.0
    return float(abs(np.corrcoef(values, wrong)[0, 1]) * np.sqrt(len(values)))


def lead_feature(traffic: Traffic) -> str | None:
    """The score that says most about errors, and so removes most bias as a stratum."""
    names = sorted(traffic.features)
    return max(
        names, key=lambda name: strength(traffic.features[name], traffic.wrong), default=None
    )


def weigh_by_lead(traffic: Traffic) -> Weighting:
    return weigh(traffic, traffic.column(lead_feature(traffic) or ""))


def effective_size(weights: Floats) -> float:
    """Kish's count of the equally weighted labels that would say as much."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0
