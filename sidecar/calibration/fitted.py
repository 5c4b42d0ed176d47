"""What a refit learned, and what it must remember."""

from collections.abc import Collection, Mapping
from operator import mul

from msgspec import Struct

from sidecar.calibration.features import DOUBT_FEATURE, doubt, measure_of
from sidecar.calibration.model import MAX_DEVIATIONS, RiskModel, with_interval
from sidecar.config.flag import FlagRules, Goal
from sidecar.domain.evidence import Method


class Logistic(Struct, frozen=True):
    """A model as release 0.1.0 stored it, for answers that have all of `features`.

    A certificate holds only with the ranking that it was tested on, so these stay readable.
    The terms are 1, each standardised feature, and the positive part of the first feature.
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

    def covers(self, values: Mapping[str, float]) -> bool:
        return all(name in values for name in self.features)

    def logit(self, values: Mapping[str, float], _: Collection[int] = (), /) -> float:
        return float(sum(map(mul, self.coefficients, self.terms(values))))

    def p_correct(
        self, values: Mapping[str, float], _: Collection[int] = (), /
    ) -> tuple[float, float, float]:
        terms = self.terms(values)
        variance = sum(map(mul, terms, (sum(map(mul, row, terms)) for row in self.covariance)))
        return with_interval(self.logit(values), variance)


class Ranking(Struct, frozen=True):
    """Orders answers by one of: `model`, `models`, the label-free doubt, the papers' scores."""

    models: tuple[Logistic, ...] = ()
    scales: dict[str, float] = {}
    model: RiskModel | None = None
    by_doubt: bool = False

    @property
    def learned(self) -> bool:
        return bool(self.model or self.models)

    def rank(self, values: Mapping[str, float], terms: Collection[int] = ()) -> float | None:
        if self.learned:
            model = model_for(self, values)
            return model.logit(values, terms) if model else None
        if self.by_doubt:
            return values.get(DOUBT_FEATURE)
        measures = ((measure_of(name), value) for name, value in values.items())
        doubts = (doubt(m, value, self.scales[m]) for m, value in measures if m in self.scales)
        return max(doubts, default=None)


class CertifiedThreshold(Struct, frozen=True):
    """A learned threshold, with the ranking and the target that it was made for."""

    ranking: Ranking
    cut: float | None  # Ranks above it are flagged. None: the target holds with nothing flagged.
    goal: Goal
    # The risk rests on this score, so it cannot clear a flagged answer that lacks it.
    rests_on: str | None = None

    def holds_for(self, flag: FlagRules) -> bool:
        """Settings may have changed since it was made."""
        return self.goal == flag.goal and (flag.has_target or not flag.thresholds.chosen)


class Fitted(Struct, frozen=True):
    """The calibration of one service and model."""

    models: tuple[Logistic, ...] = ()  # Until a snapshot of release 0.1.0 is refitted.
    gate: CertifiedThreshold | None = None
    uncalibrated: str | None = None  # Why there is no model.
    model: RiskModel | None = None
    labels: int = 0  # That the model learned from.
    idle_methods: tuple[Method, ...] = ()  # Labels have shown that they add nothing.


def model_for(holder: Ranking | Fitted, values: Mapping[str, float]) -> RiskModel | Logistic | None:
    models: tuple[RiskModel | Logistic | None, ...] = (holder.model, *holder.models)
    return next((model for model in models if model and model.covers(values)), None)


class CertificationState(Struct, frozen=True, kw_only=True):
    """What must be remembered between refits, so that no look is ever taken twice."""

    goal: Goal | None = None
    period_start: float = 0.0
    since: float | None = None  # Older answers belong to a certificate that was withdrawn.
    looks: int = 0
    hopeful_look: int | None = 1  # The first look that the last one's figures would pass.
    gate: CertifiedThreshold | None = None
    certified_at: float | None = None

    def gate_for(self, flag: FlagRules) -> CertifiedThreshold | None:
        return self.gate if self.gate and self.gate.holds_for(flag) else None
