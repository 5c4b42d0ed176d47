"""The learned risk of a wrong answer, as plain numbers that judge one answer quickly."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache, partial
from typing import Literal

from msgspec import Struct

from sidecar.calibration.features import DOUBT_FEATURE, measure_of
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.weighing import transformed

Z95 = 1.959963984540054
MAX_DEVIATIONS = 5.0  # A score further out than this says no more than one at this distance.
_MAX_LOG_ODDS = 20.0


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-max(-30.0, min(30.0, logit))))


def with_interval(logit: float, variance: float) -> tuple[float, float, float]:
    """The probability of a right answer, and the two ends of its 95% interval."""
    margin = Z95 * math.sqrt(max(variance, 0.0))
    return sigmoid(-logit), sigmoid(-logit - margin), sigmoid(-logit + margin)


def doubt_of(log_odds: float, flagged: bool) -> float:
    """The doubt with no labels. Flagged answers take the upper half of the scale."""
    return (flagged + sigmoid(max(-_MAX_LOG_ODDS, min(_MAX_LOG_ODDS, log_odds)))) / 2


def log_odds_of(doubt: float) -> float:
    """The inverse of `doubt_of`."""
    share = min(max(2 * doubt % 1, 1e-9), 1 - 1e-9)
    return math.log(share / (1 - share))


@lru_cache(maxsize=1024)
def rescaling(feature: str) -> Callable[[float], float] | None:
    """What puts a feature on the scale on which its effect is linear; None if it is on it."""
    if feature == DOUBT_FEATURE:
        return log_odds_of
    measure = measure_of(feature)
    if measure not in FREE_SIGNALS or transformed(measure, 0.25) == 0.25:
        return None
    return partial(transformed, measure)


class Input(Struct, frozen=True, omit_defaults=True):
    """One number that the model reads from a feature. It is 0 for a usual answer.

    `upper` is the part of the value above its centre. `missing` and `present` are 1 or 0.
    """

    feature: str
    form: Literal["value", "upper", "missing", "present"] = "value"
    centre: float = 0.0
    spread: float = 1.0
    # For a team's own signal: distances of more than this from the centre count by their logarithm.
    unit: float | None = None

    def of(self, value: float | None) -> float:
        if self.form in ("missing", "present"):
            return float((value is None) == (self.form == "missing"))
        if value is None:
            return 0.0
        rescale = rescaling(self.feature)
        distance = (rescale(value) if rescale else value) - self.centre
        if self.unit:
            distance = math.asinh(distance / self.unit)
        least = 0.0 if self.form == "upper" else -MAX_DEVIATIONS
        return max(least, min(MAX_DEVIATIONS, distance / self.spread))


class WordWeights(Struct, frozen=True):
    """What each hashed word or tool adds to the log-odds, in an answer that has only it."""

    weights: dict[int, float]
    centre: float  # What they add to a usual answer.
    variance: float  # What they add to the variance of a usual answer's log-odds.

    def effect(self, terms: Collection[int]) -> float:
        known = [self.weights[term] for term in terms if term in self.weights]
        return sum(known) / math.sqrt(len(known)) - self.centre if known else 0.0


class RiskModel(Struct, frozen=True):
    """The log-odds of a wrong answer. The first coefficient is the intercept."""

    inputs: tuple[Input, ...]
    coefficients: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]
    vocabulary: WordWeights | None = None

    def covers(self, values: Mapping[str, float]) -> bool:
        return any(each.feature in values for each in self.inputs)

    def logit(self, values: Mapping[str, float], terms: Collection[int] = ()) -> float:
        return self._logit(self._unusual(values), terms)

    def p_correct(
        self, values: Mapping[str, float], terms: Collection[int] = ()
    ) -> tuple[float, float, float]:
        """The probability, and the two ends of its 95% interval."""
        unusual = self._unusual(values)
        variance = self.vocabulary.variance if self.vocabulary else 0.0
        for place, number in unusual:
            row = self.covariance[place]
            variance += number * sum([row[other] * factor for other, factor in unusual])
        return with_interval(self._logit(unusual, terms), variance)

    def _unusual(self, values: Mapping[str, float]) -> list[tuple[int, float]]:
        """Most signals are at their usual value, and are left out of every sum."""
        numbers = (1.0, *(each.of(values.get(each.feature)) for each in self.inputs))
        return [(place, number) for place, number in enumerate(numbers) if number]

    def _logit(self, unusual: list[tuple[int, float]], terms: Collection[int]) -> float:
        words = self.vocabulary.effect(terms) if self.vocabulary else 0.0
        return words + sum(self.coefficients[place] * number for place, number in unusual)
