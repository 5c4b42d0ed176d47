"""What an evaluation found, as `results.json` holds it."""

from typing import Any

from msgspec import Struct

from sidecar.evaluation.bootstrap import BootstrapStatistic


class Figure(Struct, frozen=True, omit_defaults=True):
    """A value with its 95% interval, or nulls with the reason."""

    value: float | None
    low: float | None
    high: float | None
    reason: str | None = None


def figure(drawn: BootstrapStatistic | None, reason: str | None = None) -> Figure:
    if drawn is None:
        return Figure(None, None, None, reason)
    low, high = drawn.interval()
    return Figure(round(drawn.value, 4), round(low, 4), round(high, 4))


class ScoreResult(Struct, frozen=True):
    auroc: Figure
    over_sta_s: Figure
    answers: int  # That have the score.
    tokens: float  # For each answer, beyond what the app spent.
    methods: dict[str, int]


class PolicyResult(Struct, frozen=True):
    resampled: float  # The share of answers.
    tokens: float
    risk: Figure
    over_always: Figure
    flagged: float  # By the fixed thresholds.
    errors_caught: float | None


class Separation(Struct, frozen=True):
    """The ensemble paper's test: does certainty differ between right and wrong?"""

    right: int
    wrong: int
    ks: Figure
    pvalue: float | None
    auroc: Figure


class Result(Struct, frozen=True, kw_only=True):
    task: str
    model: str
    split: str
    seed: int
    n: int
    errors: int
    checks: dict[str, float]
    # Under "always". A name with a slash is the same score, made in another way.
    scores: dict[str, ScoreResult]
    best_score: str | None
    risk_over_best: Figure
    policies: dict[str, PolicyResult]
    ensemble: dict[str, Separation]  # By whose correctness: "served", or "majority".
    resample: dict[str, Any]


class Means(Struct, frozen=True):
    """Over several tasks, each counting the same."""

    tasks: tuple[str, ...]
    auroc: dict[str, Figure]
    over_sta_s: dict[str, Figure]
    over_always: dict[str, Figure]
    token_share: dict[str, float | None]  # Of "always", over all answers.
