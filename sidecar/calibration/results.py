"""What calibration reports. Intervals are at 95%; whatever labels cannot support is null."""

from datetime import datetime
from typing import Literal, Self

from msgspec import UNSET, Struct, UnsetType, field
from msgspec.structs import replace

from sidecar.domain.evidence import Method


class Estimate(Struct, frozen=True):
    """A figure and its interval. `reason` says why `estimate` is null."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


class Tails(Struct, frozen=True):
    """The share of correct answers at or below a value, and of incorrect answers above it."""

    correct_below: float | None
    incorrect_above: float | None


class Histogram(Struct, frozen=True):
    """The weighted share of each kind of answer between neighbouring edges."""

    edges: tuple[float, ...]
    correct: tuple[float, ...] | None
    incorrect: tuple[float, ...] | None


class ReliabilityBin(Struct, frozen=True):
    """Answers of like score: its mean, their share of traffic, and how often they were wrong."""

    score: float
    share: float
    labels: int
    error_rate: float
    low: float
    high: float


class CatchPoint(Struct, frozen=True):
    """The share of all errors found by reviewing the most doubtful share of the answers."""

    review_rate: float
    caught: float


class ThresholdChoice(Struct, frozen=True):
    """A threshold at which a score alone flags at most `review_rate` of the answers that have it.

    Labels give the share of their errors that it catches, and how many of its flags are wrong.
    """

    review_rate: float
    threshold: float
    flag_rate: float
    answers: int
    caught: float | None
    wrong: float | None


class ScoreFigures(Struct, frozen=True, kw_only=True):
    """How well one score, made by one method, tells wrong answers from right ones.

    `basis` is `audit` when only audited answers count, as others got the score by selection.
    `direction` is the doubtful end; for a team's own signal, the end that labels point to.
    Every null figure has its reason in `unavailable`.
    """

    score: str
    method: str | None = None
    direction: Literal["high", "low"] | None = None
    basis: Literal["all", "audit"] = "all"
    coverage: float | None = None
    mean: float | None = None
    n_correct: int = 0
    n_incorrect: int = 0
    ks_statistic: float | None = None
    ks_pvalue: float | None = None
    auroc: float | None = None
    auroc_interval: tuple[float, float] | None = None
    histogram: Histogram | None = None
    reliability: tuple[ReliabilityBin, ...] = ()
    catch_curve: tuple[CatchPoint, ...] = ()
    thresholds: tuple[ThresholdChoice, ...] = ()
    unavailable: dict[str, str] = {}


class Query(Struct, frozen=True, kw_only=True):
    """What `Calibration` answers. None asks for all groups, or for the best score."""

    service: str | None = None
    model: str | None = None
    class_name: str | None = None
    score: str | None = None
    method: str | None = None
    at: float | None = None


class Calibration(ScoreFigures, frozen=True, kw_only=True):
    """One score of the answers asked for. `fallback` says when a wider group stands in."""

    service: str | None
    model: str | None
    class_name: str | None = field(name="class")
    fallback: str | None
    other_methods: tuple[str, ...]
    tails: Tails | UnsetType = UNSET
    error_rate: Estimate
    warnings: tuple[str, ...]


class Probability(Struct, frozen=True):
    """How good `p_correct` is, on labels that it was not fitted to.

    `scores` are its inputs, the weightiest first. `borrowed_labels` are of the
    service's other models.
    """

    scores: tuple[str, ...] = ()
    calibration_error: float | None = None
    brier: float | None = None
    brier_without_scores: float | None = None
    reason: str | None = None
    borrowed_labels: int = 0


class ThresholdState(Struct, frozen=True, kw_only=True):
    """Which rule flags, and why.

    With no target it is `fixed`, or `learned` once labels show that the risk ranks better. With
    one it is `waiting`, under the fixed rules, and then `certified`.
    """

    state: Literal["fixed", "learned", "waiting", "certified"]
    target_error_rate: float | None
    target_flag_rate: float | None
    confidence: float
    flag_rate: float
    labels_needed: int | None = None
    reason: str | None = None
    auroc_fixed: float | None = None
    auroc_risk: float | None = None


class ScoreDrift(Struct, frozen=True):
    """The KS distance between a score of the newest answers and of the rest of the window."""

    score: str
    distance: float
    pvalue: float
    drifted: bool


class Drift(Struct, frozen=True):
    """`calibration` is the recent error rate beyond what `p_correct` foresaw."""

    scores: tuple[ScoreDrift, ...]
    scores_reason: str | None
    calibration: Estimate
    calibration_drifted: bool | None


class ResamplingWorth(Struct, frozen=True, kw_only=True):
    """Held-out AUROC with and without the resampled scores, on the same answers."""

    verdict: Literal["earned", "not earned", "unclear"] | None = None
    reason: str | None = None
    tokens: int = 0
    tokens_per_answer: float | None = None
    labels: int = 0
    auroc_free: float | None = None
    auroc_resampled: float | None = None
    gain: Estimate = Estimate()


class MethodWorth(ResamplingWorth, frozen=True, kw_only=True):
    """The same for one method. It has caught an error where only it flagged a wrong answer."""

    method: Method
    answers: int
    flags_added: int
    errors_caught: Estimate
    tokens_per_error: Estimate


class JudgeAgreement(Struct, frozen=True, kw_only=True):
    """How often the judge says what the label says: in all, and of wrong and of right answers."""

    labels: int
    overall: Estimate
    on_wrong: Estimate
    on_right: Estimate


class ClassFigures(Struct, frozen=True):
    """A tool or a predicted class. Without `own_distributions` it falls back to its group."""

    name: str
    answers: int
    labels: int
    own_distributions: bool
    error_rate: Estimate


class GroupReport(Struct, frozen=True, kw_only=True):
    """One service and model. `answers` is an estimate when the window was sampled."""

    service: str
    model: str | None
    answers: int
    n_correct: int
    n_incorrect: int
    audit_labels: int
    error_rate: Estimate
    audit_error_rate: Estimate
    unflagged_error_rate: Estimate
    scores: tuple[ScoreFigures, ...]
    probability: Probability
    threshold: ThresholdState
    drift: Drift
    resampling: ResamplingWorth
    classes: tuple[ClassFigures, ...]
    true_label_share: Estimate
    warnings: tuple[str, ...]
    methods: tuple[MethodWorth, ...] = ()
    judge: JudgeAgreement | None = None

    def without_curves(self) -> Self:
        scores = (
            replace(each, histogram=None, reliability=(), catch_curve=(), thresholds=())
            for each in self.scores
        )
        return replace(self, scores=tuple(scores))


class Comparison(Struct, frozen=True):
    """Two models. Each difference is the second minus the first."""

    services: tuple[str, str]
    models: tuple[str, str]
    error_rate_difference: Estimate
    true_label_share_difference: Estimate


class Report(Struct, frozen=True):
    """Whether the scores predict errors, for each service and model, most labelled first."""

    since: datetime
    groups: tuple[GroupReport, ...]
    groups_left_out: int = 0
    comparisons: tuple[Comparison, ...] = ()
