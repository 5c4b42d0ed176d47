"""How far apart a score puts correct and incorrect answers."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, kolmogorov, logit

from sidecar.calibration.model import Z95
from sidecar.calibration.rates import weighted_share
from sidecar.calibration.results import CatchPoint, Histogram, ReliabilityBin, Tails
from sidecar.calibration.traffic import Floats, Integers, Mask, mass_bins, totals
from sidecar.calibration.weights import effective_size

REVIEW_RATES = (0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0)
_HISTOGRAM_BINS = 20
_RELIABILITY_BINS = 10
_LABELS_PER_BIN = 10
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Labelled:
    """The values of one score on labelled answers, with their weights."""

    values: Floats
    wrong: Mask
    weights: Floats

    def masses(self) -> tuple[Floats, Floats, Integers]:
        """The weight of correct and of incorrect answers at each distinct value, lowest first."""
        _, position = np.unique(self.values, return_inverse=True)
        right = totals(position, self.weights * ~self.wrong)
        return right, totals(position, self.weights * self.wrong), position

    def sizes(self) -> tuple[float, float]:
        return effective_size(self.weights[~self.wrong]), effective_size(self.weights[self.wrong])


def ks_test(sample: Labelled, exact: bool = True) -> tuple[float, float]:
    """With equal weights, SciPy's test as the paper ran it; else its limit at Kish's sizes."""
    if exact and np.ptp(sample.weights) < _ROUNDING:
        from scipy.stats import ks_2samp  # It would add a second to every start of the service.

        result = ks_2samp(sample.values[~sample.wrong], sample.values[sample.wrong])
        return float(result.statistic), float(result.pvalue)
    statistic = _ks_distance(sample)
    right, wrong = sample.sizes()
    return statistic, float(kolmogorov(statistic / np.sqrt(1 / right + 1 / wrong)))


def _ks_distance(sample: Labelled) -> float:
    right, wrong, _ = sample.masses()
    return float(np.abs(np.cumsum(right) / right.sum() - np.cumsum(wrong) / wrong.sum()).max())


def tails(sample: Labelled, at: float) -> Tails:
    """The paper's two tails: correct answers at or below a value, incorrect ones above it."""
    below = sample.values <= at + _ROUNDING

    def share(hits: Mask, among: Mask) -> float | None:
        total = sample.weights[among].sum()
        return float(sample.weights[hits & among].sum() / total) if total else None

    return Tails(share(below, ~sample.wrong), share(~below, sample.wrong))


def auroc_terms(sample: Labelled) -> tuple[float, Floats]:
    """The chance that a wrong answer outscores a right one, and each label's pull on it."""
    right, wrong, position = sample.masses()
    beaten = (np.cumsum(right) - right / 2) / right.sum()
    beating = 1 - (np.cumsum(wrong) - wrong / 2) / wrong.sum()
    area = float(np.clip(beaten @ wrong / wrong.sum(), 0, 1))
    pull = np.where(
        sample.wrong,
        (beaten[position] - area) / wrong.sum(),
        (beating[position] - area) / right.sum(),
    )
    return area, pull * sample.weights


def auroc(sample: Labelled) -> tuple[float, float, float]:
    """DeLong's interval on the logit scale, widened to Newcombe's where labels are too few."""
    area, pull = auroc_terms(sample)
    low, high = _newcombe(area, *sample.sizes())
    if _ROUNDING < area < 1 - _ROUNDING:
        # A few heavy labels carry the variance, and a sample that lacks them would understate it.
        unseen = (area - 0.5) * sample.weights.max() / sample.weights[sample.wrong].sum()
        margin = Z95 * np.hypot(np.linalg.norm(pull), unseen) / (area * (1 - area))
        low = min(low, float(expit(logit(area) - margin)))
        high = max(high, float(expit(logit(area) + margin)))
    return area, low, high


def _newcombe(area: float, right: float, wrong: float) -> tuple[float, float]:
    """The areas within 1.96 of their own Hanley-McNeil standard errors of the one seen."""
    grid = np.linspace(0, 1, 2001)
    shape = (1 - grid) / (2 - grid) + grid / (1 + grid)
    variance = grid * (1 - grid) * (1 + ((right + wrong) / 2 - 1) * shape) / (right * wrong)
    inside = np.append(grid[(grid - area) ** 2 <= Z95**2 * variance], area)
    return float(inside.min()), float(inside.max())


def catch_curve(sample: Labelled) -> tuple[CatchPoint, ...]:
    """The share of errors found by reviewing from the highest value down; ties in random order."""
    right, wrong, _ = sample.masses()
    reviewed = np.append(0, np.cumsum((right + wrong)[::-1])) / sample.weights.sum()
    caught = np.append(0, np.cumsum(wrong[::-1])) / wrong.sum()
    return tuple(
        CatchPoint(rate, min(1.0, float(np.interp(rate, reviewed, caught))))
        for rate in REVIEW_RATES
    )


def histogram(sample: Labelled, bottom: float, top: float) -> Histogram:
    edges = np.linspace(bottom, top, _HISTOGRAM_BINS + 1)

    def shares(among: Mask) -> tuple[float, ...] | None:
        mass, _ = np.histogram(sample.values[among], edges, weights=sample.weights[among])
        return tuple((mass / mass.sum()).tolist()) if among.any() else None

    return Histogram(tuple(edges.tolist()), shares(~sample.wrong), shares(sample.wrong))


def reliability(sample: Labelled) -> tuple[ReliabilityBin, ...]:
    """The error rate in bins of the score that hold about equal traffic."""
    count = int(np.clip(effective_size(sample.weights) // _LABELS_PER_BIN, 1, _RELIABILITY_BINS))
    bins = mass_bins(sample.values, sample.weights, count)
    return tuple(_reliability_bin(sample, bins == number) for number in range(bins.max() + 1))


def _reliability_bin(sample: Labelled, rows: Mask) -> ReliabilityBin:
    weights = sample.weights[rows]
    rate, low, high = weighted_share(sample.wrong[rows].astype(float), weights)
    return ReliabilityBin(
        score=float(np.average(sample.values[rows], weights=weights)),
        share=float(weights.sum() / sample.weights.sum()),
        labels=len(weights),
        error_rate=rate,
        low=low,
        high=high,
    )
