"""Decides whether one sample of a service's answers is worse than another."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from scipy.special import ndtr

from sidecar.calibration.comparison.intervals import labelled_error_rate, means_of
from sidecar.calibration.comparison.results import (
    Basis,
    ComparedSide,
    Direction,
    ServiceComparison,
)
from sidecar.calibration.comparison.sample import AnswerSample
from sidecar.calibration.comparison.trouble import lopsided, trouble_scores
from sidecar.calibration.learned_flag import boundary
from sidecar.calibration.rates import trusted
from sidecar.calibration.report import difference
from sidecar.calibration.results import Estimate
from sidecar.calibration.traffic import JUDGED_RIGHT, JUDGED_WRONG, join
from sidecar.config.flag import ThresholdSettings
from sidecar.signals.comparable import TURNS

# Conversations on each side.
LEAST_LABELLED = 30
LEAST_MEASURED = 10
_AMPLY_LABELLED = 100
# What is watched all day must also be large enough to matter.
NOTABLE = 0.03
# The signals get a second try after unclear labels, which must add next to no false verdicts.
_SECOND_TRY = 0.0005
_FIRST_SECOND, _LAST_SECOND = -62135510400.0, 253402214400.0


@dataclass(frozen=True)
class Strictness:
    """`tail` is the chance of a false "worse", and `least` the smallest difference that counts."""

    tail: float
    least: float = 0.0
    repeated: bool = False  # The chance holds over all looks at growing samples.

    def tail_at(self, size: float) -> float:
        return float(ndtr(-boundary(max(int(size), 1), self.tail))) if self.repeated else self.tail


# A deploy gate runs often, and the signals may get two tries.
ONCE = Strictness(tail=0.01)
# Labels and signals each take half of 5%.
WATCHING = Strictness(tail=0.025, least=NOTABLE, repeated=True)


@dataclass(frozen=True)
class SamplePair:
    service: str
    by: str
    names: tuple[str, str]
    samples: tuple[AnswerSample, AnswerSample]  # Neither is empty.
    thresholds: ThresholdSettings


def with_trusted_labels(a: AnswerSample, b: AnswerSample) -> tuple[AnswerSample, AnswerSample]:
    """Both sides keep the same kind of labels: all, or only the audit's."""
    kept = trusted(join([a.traffic, b.traffic])).labelled
    return (
        replace(a, traffic=a.traffic.keep_labels(kept[: len(a)])),
        replace(b, traffic=b.traffic.keep_labels(kept[len(a) :])),
    )


def judge(pair: SamplePair, strictness: Strictness = ONCE) -> ServiceComparison:
    samples, least = pair.samples, strictness.least
    labelled = min(each.conversations(each.traffic.labelled) for each in samples)
    label_tail = strictness.tail_at(labelled)
    tail = strictness.tail_at(min(each.traffic.mass.sum() for each in samples))
    rates = [labelled_error_rate(each, label_tail) for each in samples]
    by_labels = difference(*rates)
    if labelled < LEAST_LABELLED:
        few = f"it takes labels in {LEAST_LABELLED} conversations on each side"
        by_labels = Estimate(reason=few)
    left_out, troubles = _telling_scores(pair, tail, least)
    by_signals = difference(*troubles)
    basis: Basis = "signals" if by_labels.estimate is None else "labels"
    if basis == "labels" and direction(by_labels, least) == "unclear":
        surely = direction(difference(*_scores(pair, left_out, min(tail, _SECOND_TRY))), NOTABLE)
        if surely != "unclear" and (labelled < _AMPLY_LABELLED or _leans(by_labels) == surely):
            basis = "signals"
    chosen = by_labels if basis == "labels" else by_signals
    a, b = map(_side, pair.names, samples, rates, troubles)
    return ServiceComparison(
        service=pair.service,
        by=pair.by,
        verdict=direction(chosen, least),
        basis=basis,
        confidence=1 - 2 * (label_tail if basis == "labels" else tail),
        difference=chosen,
        error_rate_difference=by_labels,
        trouble_score_difference=by_signals,
        a=a,
        b=b,
        signals_left_out=tuple(left_out),
    )


def _telling_scores(
    pair: SamplePair, tail: float, least: float
) -> tuple[list[str], list[Estimate]]:
    """Conversations can differ so much in length that it drowns a clear change in the findings."""
    a, b = pair.samples
    left_out = lopsided(a.traffic, b.traffic, pair.thresholds)
    whole = _scores(pair, left_out, tail)
    if direction(difference(*whole), least) == "unclear" and max(a.turn.max(), b.turn.max()) > 1:
        found = _scores(pair, [*left_out, TURNS], tail)
        if direction(difference(*found), least) != "unclear":
            return [*left_out, TURNS], found
    return left_out, whole


def _scores(pair: SamplePair, left_out: list[str], tail: float) -> list[Estimate]:
    sides = [(each, *trouble_scores(each, pair.thresholds, left_out)) for each in pair.samples]
    few = Estimate(reason=f"it takes {LEAST_MEASURED} conversations with signals on each side")
    return [
        mean if sample.conversations(weights > 0) >= LEAST_MEASURED else few
        for (sample, _, weights), mean in zip(sides, means_of(sides, tail), strict=True)
    ]


def direction(change: Estimate, least: float = 0.0) -> Direction:
    match change:
        case Estimate(float(size), float(low), float(high)) if abs(size) >= least:
            return "worse" if low > 0 else "better" if high < 0 else "unclear"
    return "unclear"


def moment(seconds: float) -> datetime:
    """An app's clock may be anywhere, also at the ends of the calendar."""
    return datetime.fromtimestamp(min(max(seconds, _FIRST_SECOND), _LAST_SECOND), UTC)


def _leans(change: Estimate) -> Direction:
    return direction(Estimate(change.estimate, change.estimate, change.estimate), NOTABLE)


def _side(name: str, sample: AnswerSample, rate: Estimate, trouble: Estimate) -> ComparedSide:
    traffic = sample.traffic
    return ComparedSide(
        name=name,
        since=moment(traffic.time.min()),
        until=moment(traffic.time.max()),
        answers=round(traffic.mass.sum()),
        conversations=sample.conversations(),
        labels=int(traffic.labelled.sum()),
        judged_right=sample.conversations(traffic.verdict == JUDGED_RIGHT),
        judged_wrong=sample.conversations(traffic.verdict == JUDGED_WRONG),
        sampled=sample.is_sampled,
        error_rate=rate,
        trouble_score=trouble,
    )
