"""Finds the moment since which a service has been worse, or better, than before."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

import numpy as np
from scipy.special import ndtr

from sidecar.calibration.comparison.judging import (
    LEAST_LABELLED,
    NOTABLE,
    SamplePair,
    Strictness,
    judge,
)
from sidecar.calibration.comparison.results import Basis, ServiceComparison
from sidecar.calibration.comparison.sample import AnswerSample
from sidecar.calibration.comparison.trouble import trouble_scores
from sidecar.calibration.traffic import Floats
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.flag import ThresholdSettings
from sidecar.signals.comparable import TURNS

# The best of all moments is tested, so it needs more standard errors than one chosen beforehand.
_DEVIATIONS = 3.3
_CONFIRMING = Strictness(tail=float(ndtr(-_DEVIATIONS)), least=NOTABLE)
_WORTH_TESTING = 2.5
_MOST_TESTED = 8
_PAUSES_OF = timedelta(days=8).total_seconds()  # A whole week, and so a weekend.
_LEAST_FOR_PAUSE = 20


def latest_change(
    service: str, sample: AnswerSample, thresholds: ThresholdSettings
) -> ServiceComparison | None:
    """A rise that labels show stands until labels show its end. Else the newer change counts."""
    traffic = sample.traffic

    def confirmed(basis: Basis, start: float, end: float, cut: float) -> ServiceComparison | None:
        sides = sample.between(start, end), sample.between(cut)
        pair = SamplePair(service, "time", ("before", "since"), sides, thresholds)
        compared = judge(pair, _CONFIRMING)
        return compared if compared.verdict != "unclear" and compared.basis == basis else None

    by_labels = None
    if traffic.labelled.sum() >= 2 * LEAST_LABELLED:
        cuts = _cuts(traffic.time, np.nan_to_num(traffic.wrong), weigh_by_lead(traffic).weights)
        by_labels = _last_confirmed(cuts, partial(confirmed, "labels"))
    if by_labels and by_labels.verdict == "worse":
        return by_labels
    scores = (trouble_scores(sample, thresholds, left_out) for left_out in ((), (TURNS,)))
    cuts = sorted({cut for each in scores for cut in _cuts(traffic.time, *each)})
    found = filter(None, (by_labels, _last_confirmed(cuts, partial(confirmed, "signals"))))
    return max(found, key=lambda each: each.b.since, default=None)


def _last_confirmed(
    cuts: list[float], confirmed: Callable[[float, float, float], ServiceComparison | None]
) -> ServiceComparison | None:
    """`confirmed` compares the time from a start to an end with all that follows a cut."""
    latest, earlier, start = None, -np.inf, -np.inf
    for cut in cuts[:_MOST_TESTED]:
        if not (change := confirmed(start, cut, cut)):
            continue
        if latest and (latest.verdict, change.verdict) == ("worse", "better"):
            # A service that has recovered only in part is still worse than it was.
            against_the_past = confirmed(earlier, start, cut)
            if against_the_past and against_the_past.verdict == "worse":
                continue
        latest, earlier, start = change, start, cut
    return latest


def longest_pause(time: Floats) -> float | None:
    """In seconds, over the newest week. None when there are too few answers to tell."""
    if len(time) < _LEAST_FOR_PAUSE:
        return None
    ordered = np.sort(time)
    recent = max(int((ordered > ordered[-1] - _PAUSES_OF).sum()), _LEAST_FOR_PAUSE)
    return float(np.diff(ordered[-recent:]).max())


def _cuts(time: Floats, values: Floats, weights: Floats) -> list[float]:
    """Binary segmentation that follows only the later part, since the present is what matters."""
    rows = np.flatnonzero(weights > 0)
    rows, cuts = rows[np.argsort(time[rows], kind="stable")], []
    while place := _best_cut(time[rows], values[rows], weights[rows]):
        rows = rows[place:]
        cuts.append(float(time[rows[0]]))
    return cuts


def _best_cut(time: Floats, values: Floats, weights: Floats) -> int | None:
    places = np.flatnonzero(np.diff(time) > 0) + 1
    places = places[(places >= LEAST_LABELLED) & (places <= len(time) - LEAST_LABELLED)]
    if not len(places) or np.ptp(values) < 1e-9:
        return None

    def sums(terms: Floats) -> Floats:
        before = np.cumsum(terms)[places - 1]
        return np.array([before, terms.sum() - before])

    sizes = sums(weights)
    means = sums(weights * values) / sizes
    variance = np.cov(values, aweights=weights) * (sums(weights**2) / sizes**2).sum(0)
    deviations = np.abs(means[1] - means[0]) / np.sqrt(variance)
    return int(places[deviations.argmax()]) if deviations.max() >= _WORTH_TESTING else None
