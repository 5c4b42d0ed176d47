"""Finite-sample tests that turn a target into a threshold."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import bdtr, expit

from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.fitted import Ranking
from sidecar.calibration.label_priority import relative_weights
from sidecar.calibration.risk import learn, ranks
from sidecar.calibration.traffic import FLAGGED, Floats, Mask, Traffic, mass_bins
from sidecar.calibration.weights import weigh_by_lead

_CANDIDATES = 100
# The ranking learns from the labels that thinning leaves over, topped up from the sample.
_ENOUGH_TO_TRAIN = 300
_TOP_UP = (0.05, 1 / 3)
_ENOUGH_WITH_DOUBT = 500
_TIE = 9  # Ranks equal to this many decimals are tied: NumPy and `math` round differently.


@dataclass(frozen=True)
class Split:
    """A uniform sample of the traffic, cut from the biased labels. The other labels train."""

    size: int  # Before a part of it is given to training.
    test: Mask


@dataclass(frozen=True)
class Trial:
    """The test labels below each candidate threshold, from the strictest to none at all."""

    ranking: Ranking
    cuts: Floats
    labels: Floats
    errors: Floats
    start: int  # Chosen without the test labels' values.

    def p_values(self, target: float, scale: float = 1) -> Floats:
        """Exact binomial tests of "the error rate is above the target"."""
        labels = np.round(self.labels * scale).astype(int)
        return np.asarray(bdtr(np.minimum(self.errors * scale, labels), labels, target))

    def certify(self, target: float, level: float) -> float | None:
        """Test in a fixed order and stop at the first failure, which needs no correction."""
        passed = int(np.cumprod(self.p_values(target)[self.start :] <= level).sum())
        return float(self.cuts[self.start + passed - 1]) if passed else None


def split_labels(traffic: Traffic) -> Split:
    """Thin every block to the rate of the least labelled one, without looking at outcomes."""
    rows = np.flatnonzero(traffic.judged)
    test = np.zeros(len(traffic), dtype=bool)
    if not len(rows):
        return Split(0, test)
    judged = _evenly_asked(traffic.where(traffic.judged))
    _, blocks = np.unique(weigh_by_lead(judged).blocks, return_inverse=True)
    counts, masses = np.bincount(blocks, judged.labelled), np.bincount(blocks, judged.mass)
    # Half a label of slack, or one tiny block without a label would empty the sample.
    shares = np.min((counts + 0.5) / masses) * masses
    size = int(np.minimum(counts, np.round(shares)).sum())
    lacking = _ENOUGH_TO_TRAIN - (counts.sum() - size)
    tested = 1 - np.clip(lacking / max(size, 1), *_TOP_UP)
    for block, share in enumerate(shares):
        members = rows[(blocks == block) & judged.labelled]
        test[members[np.argsort(traffic.sample_key[members])[: round(share * tested)]]] = True
    return Split(size, test)


def _evenly_asked(traffic: Traffic) -> Traffic:
    """Without the labels that the queue's priorities brought in beyond a uniform sample."""
    relative, free = relative_weights(traffic), traffic.before_evidence
    highest = np.zeros(FLAGGED + 1)
    np.maximum.at(highest, free.flag, relative)
    chance = traffic.sample_key * 1e6 % 1  # Its leading digits choose the test labels.
    kept = free.keep_labels(chance * highest[free.flag] < relative)
    return replace(kept, priority=np.ones(len(kept), dtype=np.intp))


def prepare(traffic: Traffic, split: Split, target: float, scales: dict[str, float]) -> Trial:
    """Learn a ranking from the training labels alone, and count the test labels under it."""
    traffic = traffic.before_evidence  # Most answers to come will have none.
    # A certificate is frozen, and words must be forgotten with the text that they came from.
    model = learn(traffic.keep_labels(~split.test), words=False).model
    ranking = Ranking(model=model) if model else label_free_ranking(traffic, scales)
    rank = ranks(ranking, traffic)
    ranked = ~np.isnan(rank)
    cuts = _candidates(rank[ranked], traffic.mass[ranked])
    tested = split.test & ranked
    position = np.searchsorted(cuts, rank[tested])

    def below(values: Floats) -> Floats:
        return np.cumsum(np.bincount(position, values, len(cuts)), dtype=float)

    labels = below(np.ones(len(position)))
    if model:  # Start where the test is likeliest to pass.
        room = (target * labels - below(expit(rank[tested]))) / np.sqrt(np.maximum(labels, 1))
        start = int(np.argmax(np.where(labels > 0, room, -np.inf)))
    else:
        start = int(np.searchsorted(labels, 0.75 * labels[-1]))
    return Trial(ranking, cuts, labels, below(traffic.wrong[tested]), start)


def label_free_ranking(traffic: Traffic, scales: dict[str, float]) -> Ranking:
    """By the doubt, unless most answers were stored before there was one."""
    has_doubt = traffic.has([DOUBT_FEATURE])
    enough = has_doubt.sum() >= _ENOUGH_WITH_DOUBT or traffic.share(has_doubt, traffic.judged) > 0.5
    return Ranking(by_doubt=True) if enough else Ranking(scales=scales)


def _candidates(rank: Floats, mass: Floats) -> Floats:
    """Cuts at every hundredth of the traffic, halfway between ranks, and one that flags nothing."""
    if not len(rank):
        return np.array([np.inf])
    order = np.argsort(rank)
    ordered = np.round(rank[order], _TIE)
    steps = np.flatnonzero(np.diff(mass_bins(ordered, mass[order], _CANDIDATES)))
    return np.append((ordered[steps] + ordered[steps + 1]) / 2, np.inf)


def flag_rate_cut(rank: Floats, target: float, confidence: float) -> float | None:
    """An order statistic above which at most `target` of traffic lies; None with too few rows.

    `rank` is a uniform sample of the traffic, NaN for answers that cannot be flagged.
    """
    above = int((bdtr(np.arange(len(rank)), len(rank), target) <= 1 - confidence).sum()) - 1
    descending = -np.sort(-rank[~np.isnan(rank)])
    if above < 0 or not len(descending):
        return None
    return float(descending[min(above, len(descending) - 1)]) + 10.0**-_TIE
