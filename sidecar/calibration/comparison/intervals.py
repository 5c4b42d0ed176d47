"""Shares of answers, with intervals that take conversations and not turns to be independent."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from sidecar.calibration.comparison.sample import AnswerSample
from sidecar.calibration.rates import error_rate, weighted_share
from sidecar.calibration.results import Estimate
from sidecar.calibration.traffic import Floats, Mask, totals
from sidecar.calibration.weights import weigh_by_lead

TAIL = 0.025
_LEAST_RANGE = 0.4  # About what one grave finding adds to the trouble score.


def mean_of(
    sample: AnswerSample, values: Floats | Mask, weights: Floats, tail: float = TAIL
) -> Estimate:
    """The weighted mean of values from 0 to 1."""
    if not weights.any():
        return Estimate(reason="there are no such answers")
    return Estimate(*_by_conversation(sample, values.astype(float), weights, tail))


def means_of(
    sides: Sequence[tuple[AnswerSample, Floats, Floats]], tail: float = TAIL
) -> list[Estimate]:
    """The mean score of each sample, given with its values and their weights.

    An interval allows for one more conversation at either extreme. Scores fill only a part of
    their scale, so the extremes are those that some side has shown.
    """
    seen = np.concatenate([_conversations(*side)[0] for side in sides])
    if not len(seen):
        return [mean_of(*side, tail) for side in sides]
    width = max(float(np.ptp(seen)), _LEAST_RANGE)
    start = min(float(seen.min()), 1 - width)
    estimates = []
    for sample, values, weights in sides:
        match mean_of(sample, (values - start) / width, weights, tail):
            case Estimate(float(mean), float(low), float(high)):
                mean, low, high = (start + width * each for each in (mean, low, high))
                estimates.append(Estimate(mean, low, high))
            case unknown:
                estimates.append(unknown)
    return estimates


def labelled_error_rate(sample: AnswerSample, tail: float = TAIL) -> Estimate:
    """Calibration's estimate, its interval widened by as much as conversations widen a share's."""
    traffic, rows = sample.traffic, sample.traffic.labelled
    if not rows.any():
        return Estimate(reason="none of these answers has a label")
    weighting = weigh_by_lead(traffic)
    rate = error_rate(traffic, weighting, tail=tail)
    if rate.low is None or rate.high is None:
        return rate
    if not (rows := weighting.weights > 0).any():
        return rate
    _, low, high = weighted_share(traffic.wrong[rows], weighting.weights[rows], tail)
    _, lower, higher = _by_conversation(
        sample, np.nan_to_num(traffic.wrong), weighting.weights, tail
    )
    return replace(
        rate,
        low=max(rate.low - max(low - lower, 0.0), 0.0),
        high=min(rate.high + max(higher - high, 0.0), 1.0),
    )


def _by_conversation(
    sample: AnswerSample, values: Floats, weights: Floats, tail: float
) -> tuple[float, float, float]:
    means, sizes = _conversations(sample, values, weights)
    mean, low, high = weighted_share(means.round(12).clip(0, 1), sizes, tail)
    stretch = _unlinked_variance(sample, (values - mean) ** 2, weights) ** 0.5
    return mean, max(mean - stretch * (mean - low), 0.0), min(mean + stretch * (high - mean), 1.0)


def _conversations(sample: AnswerSample, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each is one observation: the mean of its answers, with the weight of them all."""
    sizes = totals(sample.conversation, weights)
    sums = totals(sample.conversation, weights * values)
    return sums[sizes > 0] / sizes[sizes > 0], sizes[sizes > 0]


def _unlinked_variance(sample: AnswerSample, squares: Floats, weights: Floats) -> float:
    """How many times larger the variance is if turns with no session id go wrong together.

    Their conversation is unknown, but not their place in it. The n turns of one make n² pairs,
    of which turn k adds 2k - 1, as far as its earlier turns were stored and are in the sample.
    """
    unlinked, rows = ~sample.has_session, weights > 0
    if not (unlinked & (sample.turn > 1)).any():
        return 1.0
    turn = sample.turn.astype(np.intp)
    stored = totals(turn, sample.traffic.mass * unlinked)
    # An app that sends only the last turn of each conversation has few first turns.
    whole = np.minimum(stored[1] / np.maximum(stored[turn], 1), 1.0)
    pairs = 1 + 2 * ((turn - 1) * whole * unlinked)[rows] / weights[rows]
    return float(np.average(pairs, weights=(weights**2 * (squares + 1e-9))[rows]))
