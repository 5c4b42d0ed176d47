"""Weighted shares with intervals, and what can be wrong with the labels behind them."""

from collections import defaultdict

import numpy as np
from scipy.special import betaincinv, ndtr

from sidecar.calibration.features import measure_of
from sidecar.calibration.prediction_powered import Correction, correction
from sidecar.calibration.results import Estimate
from sidecar.calibration.traffic import (
    FLAGGED,
    JUDGED_WRONG,
    NO_VERDICT,
    UNFLAGGED,
    UNJUDGED,
    Floats,
    Mask,
    Traffic,
)
from sidecar.calibration.weights import Weighting, lead_feature, weigh_by_lead

_TAIL = 0.025
_UNCORRECTED = Correction()
_NOTABLE_SHARE = 0.1
_DISAGREEMENT_LEVEL = 0.01
_MIN_TO_COMPARE = 20
_FLAG_WORDS = {UNJUDGED: "unjudged", UNFLAGGED: "unflagged", FLAGGED: "flagged"}


def weighted_share(
    hits: Floats, weights: Floats, tail: float = _TAIL, corrected: Correction = _UNCORRECTED
) -> tuple[float, float, float]:
    """A share and its interval, which with equal weights is Clopper and Pearson's."""
    share = float(np.average(hits, weights=weights)) + corrected.shift
    mirrored = corrected._replace(shift=-corrected.shift)
    low = 1 - _upper_bound(1 - hits, weights, tail, mirrored)
    return share, low, _upper_bound(hits, weights, tail, corrected)


def _upper_bound(hits: Floats, weights: Floats, tail: float, corrected: Correction) -> float:
    """Add one hit of the largest weight, and match a beta distribution to the mean and variance."""
    if hits.min() == 1:
        return 1.0
    # A corrected share rests on many labels of each kind, so a typical weight is margin enough.
    added = weights.max() if corrected == _UNCORRECTED else np.average(weights, weights=weights)
    hits, weights = np.append(hits, 1.0), np.append(weights, added)
    mean = np.average(hits, weights=weights)
    squares = (weights * (hits - mean) / weights.sum()) ** 2
    variance = corrected.variance_ratio * squares[:-1].sum() + squares[-1]
    mean += corrected.shift * (1 - weights[-1] / weights.sum())
    size = mean * (1 - mean) / variance
    return float(betaincinv(mean * size, (1 - mean) * size, 1 - tail))


def error_rate(
    traffic: Traffic, weighting: Weighting, among: Mask | None = None, tail: float = _TAIL
) -> Estimate:
    """Traffic that no label speaks for may be all right or all wrong, and widens the interval."""
    corrected = correction(traffic, weighting) if among is None else _UNCORRECTED
    among = np.ones(len(traffic), dtype=bool) if among is None else among
    rows = among & traffic.labelled
    if not rows.any():
        return Estimate(reason="uncalibrated: none of these answers has a label; send feedback")
    share, low, high = weighted_share(traffic.wrong[rows], weighting.weights[rows], tail, corrected)
    if _only_complaints(traffic):
        reason = (
            "every label says wrong, so the labels may be complaints alone; label the audit sample"
        )
        return Estimate(None, traffic.share(rows, among), 1.0, reason)
    unseen = traffic.share(~weighting.covered, among)
    low, high = low * (1 - unseen), high * (1 - unseen) + unseen
    if unseen > _NOTABLE_SHARE:
        reason = f"{unseen:.0%} of these answers are unlike any labelled; label the audit sample"
        return Estimate(None, low, high, reason)
    return Estimate(share, min(low, share), high)


def _only_complaints(traffic: Traffic) -> bool:
    """Some apps send a label only when a user objects."""
    if (traffic.wrong == 0).any():
        return False
    cleared = traffic.flag != FLAGGED
    many = (traffic.labelled & cleared).sum() >= _MIN_TO_COMPARE
    return bool(many) and traffic.share(traffic.labelled, cleared) < 0.5


def range_warnings(traffic: Traffic, weighting: Weighting, feature: str | None) -> list[str]:
    """Name each sizeable range of a score that has no labels."""
    if not traffic.labelled.any():
        return []
    traffic = traffic.before_evidence
    runs = np.bincount(weighting.bare + 1, traffic.mass)[1:] / traffic.mass.sum()
    uncovered = np.bincount(weighting.bare + 1, ~weighting.covered)[1:] > 0
    notable = np.flatnonzero((runs >= _NOTABLE_SHARE) | (uncovered & (runs >= _NOTABLE_SHARE / 5)))
    values, ranges = traffic.column(feature or ""), defaultdict(list)
    for run in notable:
        rows = weighting.bare == run
        ranges[traffic.flag[rows][0], not np.isnan(values[rows]).any()].append(rows)
    warnings = []
    for (flag, scored), found in ranges.items():
        what = f"{_FLAG_WORDS[flag]} answers"
        if feature and scored:
            spans = " or ".join(_span(values[rows]) for rows in found)
            what += f" with {measure_of(feature)} {spans}"
        elif feature and traffic.has([feature])[traffic.flag == flag].any():
            what += f" without {measure_of(feature)}"
        share = traffic.share(np.logical_or.reduce(found))
        warnings.append(f"no labels on {what} ({share:.0%} of traffic); label the audit sample")
    return warnings


def _span(values: Floats) -> str:
    """With as many digits as it takes to tell the two ends apart."""
    for digits in range(3, 9):
        low, high = (f"{end:.{digits}g}" for end in (values.min(), values.max()))
        if low != high:
            return f"from {low} to {high}"
    return f"of {values.min():.3g}"


def audit_disagreement(traffic: Traffic) -> str | None:
    """Compare volunteered labels with the audit's, each weighted against the same traffic."""
    sides = [traffic.keep_labels(~traffic.audit), traffic.keep_labels(traffic.audit)]
    if min(side.labelled.sum() for side in sides) < _MIN_TO_COMPARE:
        return None
    # Volunteers may label only flagged answers, and then speak only for those.
    shared = weigh_by_lead(sides[0]).covered & weigh_by_lead(sides[1]).covered
    sides = [side.where(shared) for side in sides]
    if min(side.labelled.sum() for side in sides) < _MIN_TO_COMPARE:
        return None
    volunteered, audited = (
        weighted_share(side.wrong[side.labelled], weigh_by_lead(side).weights[side.labelled])
        for side in sides
    )
    lower, higher = sorted([volunteered, audited])
    # Zou and Donner's recovery of variances from the two intervals' facing halves.
    margin = np.hypot(lower[2] - lower[0], higher[0] - higher[1])
    if margin == 0 or 2 * ndtr(-1.96 * (higher[0] - lower[0]) / margin) >= _DISAGREEMENT_LEVEL:
        return None
    return (
        f"volunteered labels disagree with the audit: {volunteered[0]:.0%} wrong against "
        f"{audited[0]:.0%} on like answers. Error rates and p_correct follow the audit"
    )


def trusted(traffic: Traffic) -> Traffic:
    """With the audit's labels alone, if the others prove to depend on being right or wrong."""
    return traffic.keep_labels(traffic.audit) if audit_disagreement(traffic) else traffic


def without_one_sided_verdicts(traffic: Traffic) -> Traffic:
    """For learning. Labels that came with verdicts count only when the rest have labels too.

    A conversation that was judged right labels its turns at once, and one that was judged wrong
    only when somebody has reviewed it. Until then the labels would be too good to be true.
    """
    if not traffic.verdict.any():
        return traffic
    unseen, reported = ~weigh_by_lead(traffic).covered, traffic.verdict == JUDGED_WRONG
    if max(traffic.share(unseen), traffic.share(unseen, reported)) > _NOTABLE_SHARE:
        return traffic.keep_labels(traffic.verdict == NO_VERDICT)
    return traffic


def label_warnings(traffic: Traffic, weighting: Weighting) -> list[str]:
    """All that casts doubt on an error rate whose weights came from `weigh_by_lead`."""
    disagreement = audit_disagreement(traffic)
    ranges = range_warnings(traffic, weighting, lead_feature(traffic))
    return [*ranges, disagreement] if disagreement else ranges
