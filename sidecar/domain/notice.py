"""What is sent out about a flagged answer."""

from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from sidecar.domain.findings import Finding
from sidecar.domain.scores import Stage

Destination = Literal["langfuse", "phoenix", "otlp"]  # These get every answer's scores.
Channel = Literal["kafka", "webhook"] | Destination

DESTINATIONS: tuple[Destination, ...] = ("langfuse", "phoenix", "otlp")
CHANNELS: tuple[Channel, ...] = ("kafka", "webhook", *DESTINATIONS)


class LateAnswers(Struct, frozen=True):
    """Flagged answers that share one notification, with the times of the first and the last."""

    count: int
    services: dict[str, int]
    since: datetime
    until: datetime


class Notice(Struct, frozen=True, kw_only=True):
    """An answer as it was when it was flagged."""

    id: str
    trace_id: str | None
    time: datetime
    service: str
    model: str | None
    flag_reasons: tuple[str, ...]
    stage_in_doubt: Stage | None
    scores: dict[str, float | None]
    p_correct: float | None
    doubt: float | None = None
    findings: tuple[Finding, ...] = ()
    # These are added on delivery, as are the findings' quotes.
    session_id: str | None = None
    tags: dict[str, str] = {}
    url: str | None = None
    question: str | UnsetType = UNSET
    answer: str | UnsetType = UNSET
    late: LateAnswers | UnsetType = UNSET  # Those that it stands for, itself included.
