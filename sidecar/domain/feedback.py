"""Whether an answer was right."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from sidecar.domain.erasure import ERASED
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.record import Identifier
from sidecar.domain.values import canonical_trace_id

TARGETS = ("answer_id", "response_id", "trace_id", "id")


class Feedback(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A label for one answer, named by `answer_id`, `response_id` or `trace_id`.

    `id` is tried as each of those in turn. `correct: null` withdraws the reviewer's label.
    """

    correct: bool | None
    answer_id: Identifier | None = None
    response_id: Identifier | None = None
    trace_id: Identifier | None = None
    id: Identifier | None = None
    span_id: Identifier | None = None  # Picks one answer from a trace that has several.
    reviewer: Identifier | None = None
    comment: Annotated[str, Meta(max_length=10_000)] | None = None
    true_label: Annotated[str, Meta(max_length=1000)] | None = None

    def __post_init__(self) -> None:
        if not any(getattr(self, target) for target in TARGETS):
            raise ValueError("name the answer with answer_id, trace_id or response_id")


class FeedbackResult(Struct, frozen=True, omit_defaults=True):
    status: Literal["applied", "pending", "rejected"]
    answer_id: str | None = None
    reason: str | None = None
    candidates: tuple[str, ...] = ()  # The answers that an ambiguous id could mean.

    @property
    def fault(self) -> str | None:
        """Why it was rejected, unless for an erasure: such a label is not to be kept anywhere."""
        return None if self.reason == ERASED else self.reason


class Evaluation(Struct, frozen=True):
    """A judgement from an evaluation tool. It is feedback only under a configured name."""

    name: str
    value: float | None = None
    label: str | None = None
    explanation: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    response_id: str | None = None
    time_ns: int = 0


def read_feedback(value: Any) -> Feedback:
    """Check one cleaned JSON value."""
    try:
        return msgspec.convert(value, Feedback)
    except msgspec.ValidationError as error:
        raise InvalidInputError(f"not valid feedback: {error}") from None


class Statement(Struct, frozen=True, kw_only=True):
    """One piece of feedback in an answer's history."""

    target_kind: str  # One of `TARGETS`.
    target: str
    span_id: str | None = None
    reviewer: str | None = None
    correct: bool | None
    comment: str | None = None
    true_label: str | None = None
    source: str
    # These two order statements, and stay the same when Kafka delivers one again.
    given_at: datetime
    position: int = 0

    @property
    def order(self) -> tuple[datetime, int]:
        return self.given_at, self.position


def statement_of(feedback: Feedback, source: str, given_at: datetime, position: int) -> Statement:
    """The most exact of the ids that the feedback gives is the one that counts."""
    kind = next(target for target in TARGETS if getattr(feedback, target))
    target = getattr(feedback, kind)
    return Statement(
        target_kind=kind,
        target=canonical_trace_id(target) if kind == "trace_id" else target,
        span_id=feedback.span_id and feedback.span_id.lower(),
        reviewer=feedback.reviewer,
        correct=feedback.correct,
        comment=feedback.comment,
        true_label=feedback.true_label,
        source=source,
        given_at=given_at,
        position=position,
    )
