"""Weights labels against all traffic, in strata of the flag as shown, the doubt and a score.

People label what was flagged, and the top of a queue before the rest. Within a stratum, who gets
a label is taken to be unrelated to being wrong.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import xlogy

from sidecar.calibration.features import DOUBT_FEATURE, RISK_FEATURE, measure_of
from sidecar.calibration.label_priority import relative_weights
from sidecar.calibration.traffic import FLAGGED, Floats, Integers, Mask, Traffic, mass_bins, totals
from sidecar.domain.scores import MEASURES

BINS = 20
_LABELS_PER_STRATUM = 10
_LABELS_TO_FIND_LEAD = 5000
# Twice the log-likelihood ratio above which two ranges are labelled at different rates: chance
# exceeds it in about 1 of 500 evenly labelled levels.
_UNEVEN = 14.0
# The same where a cut may fall between any two doubts, of which there are far more than bins.
_UNEVEN_BY_DOUBT = 16.0
_NEXT_TO_NOTHING = 1e-6  # Not 0, so that a mean of such labels alone can be taken.


@dataclass(frozen=True)
class Weighting:
    """`weights` is 0 without a label, and sums to the traffic that labels can speak for."""

    weights: Floats
    blocks: Integers  # Ranges, within one flag, that are labelled at one rate.
    covered: Mask  # The row's block has a label.
    bare: Integers  # Numbers each run of score bins that has no label; -1 elsewhere.
    strata: Integers
    usable: Mask  # False where evidence was bought by choice. Such a label speaks for no others.


def weigh(shown: Traffic, score: Floats) -> Weighting:
    traffic = shown.before_evidence
    labelled = traffic.labelled
    blocks, strata = np.zeros((2, len(traffic)), dtype=np.intp)
    bare = np.full(len(traffic), -1, dtype=np.intp)
    # Where a flag has been changed, labels were chosen under both.
    flags = (traffic.group * 3 + traffic.flag) * 4 + traffic.first_flag + 1
    # A verdict on a conversation brings labels to its turns, and says much about them.
    flags = flags * 3 + traffic.verdict
    ranges = (each for level in _split(flags) for each in _ranges_of_doubt(traffic, level))
    levels = (rows[part] for rows in ranges for part in _split(np.isnan(score[rows])))
    for number, rows in enumerate(levels):
        bins = mass_bins(np.nan_to_num(score[rows]), traffic.mass[rows], BINS)
        counts, masses = totals(bins, labelled[rows]), totals(bins, traffic.mass[rows])
        edges = [0, *_rate_changes(counts, masses), len(counts)]
        starts = [start for a, b in pairwise(edges) for start in _strata(counts, a, b)]
        blocks[rows] = number * BINS + np.searchsorted(edges, bins, side="right") - 1
        strata[rows] = number * BINS + np.searchsorted(starts, bins, side="right") - 1
        bare[rows] = np.where(counts == 0, number * BINS + np.cumsum(counts > 0), -1)[bins]
    total = totals(strata, traffic.mass)[strata]
    own = traffic.mass * relative_weights(shown) * labelled
    seen = totals(strata, own)[strata]
    weights = np.where(shown.labelled, _NEXT_TO_NOTHING, 0.0)
    weights[labelled] = own[labelled] * total[labelled] / seen[labelled]
    usable = shown.audit | ~shown.has_selective_evidence
    return Weighting(weights, blocks, seen > 0, bare, strata, usable)


def _split(keys: Integers | Mask) -> list[Integers]:
    """The places that hold each distinct key."""
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(order) else []


def _ranges_of_doubt(traffic: Traffic, level: Integers) -> list[Integers]:
    """The queue deals flagged answers in order of doubt: the learned one, where they have it."""
    if traffic.flag[level[0]] != FLAGGED:
        return [level]
    parts = _evenly_labelled(traffic, level, traffic.shown_risk)
    doubt = traffic.column(DOUBT_FEATURE)
    return [each for part in parts for each in _evenly_labelled(traffic, part, doubt)]


def _evenly_labelled(traffic: Traffic, rows: Integers, order: Floats) -> list[Integers]:
    """Cut wherever the rate of labelling rises. Rows outside the order are then set apart."""
    known = ~np.isnan(order[rows])
    ordered = rows[known]
    _, places = np.unique(order[ordered], return_inverse=True)
    counts = totals(places, ~np.isnan(traffic.wrong[ordered]))
    cuts = _rate_changes(counts, totals(places, traffic.mass[ordered]), by_doubt=True)
    if not cuts:
        return [rows]
    numbers = np.full(len(rows), -1)
    numbers[known] = np.searchsorted(cuts, places, side="right")
    return [rows[part] for part in _split(numbers)]


def _rate_changes(
    counts: Floats, masses: Floats, by_doubt: bool = False, offset: int = 0
) -> list[int]:
    """The bins at which the rate of labelling changes, by binary segmentation."""
    total = counts.sum()
    if len(counts) < 2 or total == 0:
        return []
    left, share = np.cumsum(counts)[:-1], np.cumsum(masses)[:-1] / masses.sum()
    right = total - left
    evidence = xlogy(left, left / total / share) + xlogy(right, right / total / (1 - share))
    if by_doubt:
        evidence[left > share * total] = 0
    if 2 * evidence.max() < (_UNEVEN_BY_DOUBT if by_doubt else _UNEVEN):
        return []
    cut = int(evidence.argmax()) + 1
    return [
        *_rate_changes(counts[:cut], masses[:cut], by_doubt, offset),
        offset + cut,
        *_rate_changes(counts[cut:], masses[cut:], by_doubt, offset + cut),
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
    if len(values) < 2 or np.ptp(wrong) == 0 or not (largest := np.abs(values).max()):
        return 0.0
    values, wrong = values / largest, wrong - wrong.mean()  # Own signals may be of any size.
    if (spread := values.std()) < 1e-9:
        return 0.0
    return float(abs(values @ wrong) / (spread * wrong.std() * np.sqrt(len(values))))


def lead_feature(traffic: Traffic) -> str | None:
    """The score that says most about errors, and so removes most bias as a stratum."""
    traffic = traffic.before_evidence
    rows = np.flatnonzero(traffic.labelled)
    rows = rows[:: max(len(rows) // _LABELS_TO_FIND_LEAD, 1)]
    names = sorted(traffic.features.keys() - {RISK_FEATURE}, key=_preference)
    strengths = {
        name: strength(traffic.features[name][rows], traffic.wrong[rows]) for name in names
    }
    best = sorted(names, key=lambda name: -strengths[name])
    # Where one of the papers' scores leads, the doubt is that score under another name.
    if best[1:] and best[0] == DOUBT_FEATURE and measure_of(best[1]) in MEASURES:
        return best[1]
    return next(iter(best), None)


def _preference(feature: str) -> tuple[bool, bool, str]:
    """Among features that labels do not tell apart."""
    return measure_of(feature) not in MEASURES, feature != DOUBT_FEATURE, feature


def weigh_by_lead(traffic: Traffic) -> Weighting:
    return weigh(traffic, traffic.before_evidence.column(lead_feature(traffic) or ""))


def effective_size(weights: Floats) -> float:
    """Kish's count of the equally weighted labels that would say as much."""
    return float(weights.sum() ** 2 / (weights**2).sum()) if weights.any() else 0.0
