"""What a refit learned, as plain numbers that judge one answer quickly."""

import math
from collections.abc import Mapping
from operator import mul

from msgspec import Struct

from sidecar.calibration.features import doubt, measure_of
from sidecar.config.flag import FlagSettings, Goal

Z95 = 1.959963984540054
MAX_DEVIATIONS = 5.0  # A score further out than this says no more than one at this distance.


def sigmoid(logit: float) -> float:
    return 1 / (1 + math.exp(-max(-30.0, min(30.0, logit))))


class Logistic(Struct, frozen=True):
    """The log-odds of a wrong answer, for answers that have all of `features`.

    The terms are 1, each standardised feature, and the positive part of the first feature,
    which is the best single score.
    """

    features: tuple[str, ...]
    centres: tuple[float, ...]
    spreads: tuple[float, ...]
    coefficients: tuple[float, ...]
    covariance: tuple[tuple[float, ...], ...]

    def terms(self, values: Mapping[str, float]) -> list[float]:
        scaled = [
            max(-MAX_DEVIATIONS, min(MAX_DEVIATIONS, (values[name] - centre) / spread))
            for name, centre, spread in zip(self.features, self.centres, self.spreads, strict=True)
        ]
        return [1.0, *scaled, max(scaled[0], 0.0)]

    def logit(self, values: Mapping[str, float]) -> float:
        return float(sum(map(mul, self.coefficients, self.terms(values))))

    def p_correct(self, values: Mapping[str, float]) -> tuple[float, float, float]:
        """The probability, and the two ends of its 95% interval."""
        terms = self.terms(values)
        logit = sum(map(mul, self.coefficients, terms))
        variance = sum(map(mul, terms, (sum(map(mul, row, terms)) for row in self.covariance)))
        margin = Z95 * math.sqrt(max(variance, 0.0))
        return sigmoid(-logit), sigmoid(-logit - margin), sigmoid(-logit + margin)


def model_for(models: tuple[Logistic, ...], values: Mapping[str, float]) -> Logistic | None:
    """The first model that needs no score which the answer lacks."""
    return next((m for m in models if all(name in values for name in m.features)), None)


class Ranking(Struct, frozen=True):
    """Orders answers by doubt: by learned log-odds, or with no models by `scales` alone."""

    models: tuple[Logistic, ...] = ()
    scales: dict[str, float] = {}

    def rank(self, values: Mapping[str, float]) -> float | None:
        if self.models:
            model = model_for(self.models, values)
            return model.logit(values) if model else None
        measures = ((measure_of(name), value) for name, value in values.items())
        doubts = (doubt(m, value, self.scales[m]) for m, value in measures if m in self.scales)
        return max(doubts, default=None)


class Gate(Struct, frozen=True):
    """A learned threshold, frozen with the ranking and the target that it was certified for."""

    ranking: Ranking
    cut: float | None  # Ranks above it are flagged. None: the target holds with nothing flagged.
    goal: Goal


class Fitted(Struct, frozen=True):
    """The calibration of one service and model."""

    models: tuple[Logistic, ...] = ()  # Best first.
    gate: Gate | None = None
    uncalibrated: str | None = None  # Why there are no models.


class Progress(Struct, frozen=True, kw_only=True):
    """What must be remembered between refits, so that no look is ever taken twice."""

    goal: Goal | None = None
    period_start: float = 0.0
    since: float | None = None  # Older answers belong to a certificate that was withdrawn.
    looks: int = 0
    hopeful_look: int | None = 1  # The first look that the last one's figures would pass.
    gate: Gate | None = None
    certified_at: float | None = None

    def gate_for(self, flag: FlagSettings) -> Gate | None:
        return self.gate if self.goal == flag.goal else None
