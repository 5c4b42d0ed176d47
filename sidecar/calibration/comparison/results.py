"""What a comparison and a service's trend report. Every difference is `b` minus `a`."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from sidecar.calibration.results import Estimate

Direction = Literal["worse", "better", "unclear"]
Basis = Literal["labels", "signals"]


class ComparedSide(Struct, frozen=True, kw_only=True):
    """`since` and `until` are the times of the first and the last answer that was read.

    With `sampled`, `answers` is an estimate, and `conversations` and `labels` count the sample.
    """

    name: str
    since: datetime
    until: datetime
    answers: int
    conversations: int
    labels: int
    judged_right: int  # Conversations of several turns with such a verdict, as is the next.
    judged_wrong: int
    sampled: bool
    error_rate: Estimate
    trouble_score: Estimate


class FindingChange(Struct, frozen=True):
    """The share of each side's answers with a finding. `counted`: it is in the trouble score."""

    code: str
    a: float
    b: float
    difference: Estimate
    counted: bool


class ToolChange(Struct, frozen=True):
    """The share of each side's answers that use a tool, and the basis's figure among those.

    `contribution` is the part of the whole difference that lies in answers which use it.
    """

    name: str
    used_a: float
    used_b: float
    a: float | None
    b: float | None
    contribution: float


class RequestChange(Struct, frozen=True):
    """The share of each side's conversations whose request has a word."""

    word: str
    a: float
    b: float


class ServiceComparison(Struct, frozen=True, kw_only=True):
    """The verdict is of `b` against `a`.

    `difference` is that of the error rates when `basis` is `labels`, and else that of the trouble
    scores. `requests` lists words by which the two sides' requests clearly differ.
    """

    service: str
    by: str
    verdict: Direction
    basis: Basis
    summary: str = ""
    confidence: float  # Of the intervals.
    difference: Estimate
    error_rate_difference: Estimate
    trouble_score_difference: Estimate
    a: ComparedSide
    b: ComparedSide
    signals_left_out: tuple[str, ...] = ()
    findings: tuple[FindingChange, ...] = ()
    tools: tuple[ToolChange, ...] = ()
    requests: tuple[RequestChange, ...] = ()
    notes: tuple[str, ...] = ()

    def figure(self, side: ComparedSide) -> Estimate:
        return side.error_rate if self.basis == "labels" else side.trouble_score


class SeenValue(Struct, frozen=True):
    """A tag's value or a model. In heavy traffic its times and count come from a sample."""

    by: str
    name: str
    first: datetime
    last: datetime
    answers: float


class TrendPoint(Struct, frozen=True):
    """`count` is of the labels, or of the sampled answers, behind it."""

    since: datetime
    until: datetime
    middle: datetime
    count: int
    estimate: float
    low: float
    high: float


class ServiceTrend(Struct, frozen=True, kw_only=True):
    """Where a service stands. The points are keyed by the length of a period, in seconds."""

    service: str
    answers: int
    change: ServiceComparison | None  # The latest lasting change, by time.
    error_rate: Estimate  # Since the change, or else of the newest labels.
    trouble_score: Estimate
    new_releases: tuple[ServiceComparison, ...]
    releases: tuple[SeenValue, ...]
    longest_pause: float | None  # In seconds, between two answers.
    error_rates: dict[int, tuple[TrendPoint, ...]]
    trouble_scores: dict[int, tuple[TrendPoint, ...]]
