"""A scored turn: as it is kept, and as every command and route returns it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from sidecar.domain.evidence import Evidence
from sidecar.domain.findings import Finding
from sidecar.domain.scores import (
    SCORE_VERSION,
    Assessment,
    Ensemble,
    Scores,
    Stage,
    StepCertainty,
    ToolKind,
    Verdict,
)
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import TextState, Turn

Status = Literal["scored", "resampling", "incomplete", "unscorable"]
Group = tuple[str, str]  # Service and model; the model is empty when it is unknown.

USUAL_PRIORITY = 3


class StoredAnswer(Struct, frozen=True, kw_only=True):
    """A turn with all that is known of it."""

    turn: Turn
    evidence: Evidence
    assessment: Assessment
    verdict: Verdict
    status: Status
    received_at: datetime
    audit: bool  # In the random sample that is reviewed whatever its scores.
    audit_rate: float
    priority: int = (
        USUAL_PRIORITY  # How often the queue deals it from the audit. Set as it settles.
    )
    score_version: int = SCORE_VERSION
    revision: int = 1  # Rises when late spans change the turn.
    settle_by: datetime | None = None  # Set while it waits for a job or for its logs.
    settled: bool = False  # Its scores have been counted, and never will be again.
    announced: bool = False  # The same for its flag.
    withheld: bool = False  # Its flag was not notified, since it only repeats an earlier turn's.
    label: bool | None = None
    true_label: str | None = None
    arrival: int = 0  # Orders answers that have the same time.
    exchange: int | None = None  # A digest of its question and reply.
    disputes: int | None = None  # The `exchange` on which its question casts doubt.
    turns_read: int = 0  # The stored turns of its session that its signals read.
    borrowed_since: datetime | None = None  # When the oldest text among those was received.

    @property
    def id(self) -> str:
        return self.turn.id

    @property
    def group(self) -> Group:
        return self.turn.service, self.turn.model or ""

    @property
    def time(self) -> datetime:
        return self.turn.time or self.received_at


class AnswerTool(Struct, frozen=True, omit_defaults=True):
    """A tool call or a retrieval. `scores` holds a retriever's scores as traced."""

    name: str
    kind: ToolKind
    arguments: Any
    result: Any
    error: str | None
    entropy: float | None
    reason: str | None = None
    distribution: dict[str, float] | None = None
    scores: tuple[float, ...] | None = None


class Answer(Struct, frozen=True, kw_only=True):
    """A scored answer. Every null score, and a null `p_correct`, has a reason in `unavailable`."""

    id: str
    trace_id: str | None
    response_id: str | None
    session_id: str | None
    tags: dict[str, str]
    time: datetime
    service: str
    model: str | None
    request_model: str | None
    status: Status
    text: TextState
    question: str | None
    answer: str | None
    token_logprobs: tuple[float | None, ...] | None
    tools: tuple[AnswerTool, ...]
    steps: tuple[TurnStep, ...]
    doubt: float | None
    findings: tuple[Finding, ...]
    signals: dict[str, float | None]
    scores: Scores
    free_scores: Scores | None
    unavailable: dict[str, str]
    methods: dict[str, str]
    notes: dict[str, str]
    gaps: dict[str, str]
    score_version: int
    ensemble: Ensemble | None
    step_certainty: tuple[StepCertainty, ...]
    predicted_class: str | None
    p_correct: float | None
    p_correct_interval: tuple[float, float] | None
    stage_in_doubt: Stage | None
    flagged: bool | None
    flag_reasons: tuple[str, ...]
    audit: bool
    tokens_spent: int
    label: bool | None
    true_label: str | None
