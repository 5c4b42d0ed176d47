"""Whether an answer was right."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from sidecar.domain.erasure import ERASED
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.record import Identifier

TARGETS = ("answer_id", "response_id", "trace_id", "id")


class AnswerAddress(NamedTuple):
    """How a label or a signal names its answer."""

    target_kind: str  # One of `TARGETS`.
    target: str
    span_id: str | None = None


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
        address_of(self)


class OwnSignals(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A team's own numbers for one answer, which is named as in feedback."""

    signals: Annotated[dict[str, float], Meta(min_length=1)]
    answer_id: Identifier | None = None
    response_id: Identifier | None = None
    trace_id: Identifier | None = None
    id: Identifier | None = None
    span_id: Identifier | None = None

    def __post_init__(self) -> None:
        address_of(self)


def address_of(given: Feedback | OwnSignals) -> AnswerAddress:
    """The most exact of the ids that it gives is the one that counts."""
    kind = next((target for target in TARGETS if getattr(given, target)), None)
    if kind is None:
        raise ValueError("name the answer with answer_id, trace_id or response_id")
    target = getattr(given, kind)
    return AnswerAddress(
        kind,
        canonical_trace_id(target) if kind == "trace_id" else target,
        given.span_id and given.span_id.lower(),
    )


class FeedbackResult(Struct, frozen=True, omit_defaults=True):
    status: Literal["applied", "pending", "rejected"]
    answer_id: str | None = None
    reason: str | None = None
    candidates: tuple[str, ...] = ()  # The answers that an ambiguous id could mean.

    @property
    def fault(self) -> str | None:
        """Why it was rejected, unless for an erasure: such a label is not to be kept anywhere."""
        return self.reason if self.status == "rejected" and self.reason != ERASED else None


class Evaluation(Struct, frozen=True):
    """A judgement from an evaluation tool. It is a label under a configured name, else a signal."""

    name: str
    value: float | None = None
    label: str | None = None
    explanation: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    response_id: str | None = None
    time_ns: int = 0
    evaluator: str | None = None  # Its kind, where the tool says: `human`, `llm_judge` and so on.


class FeedbackEvent(Struct, frozen=True, kw_only=True):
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

    @property
    def address(self) -> AnswerAddress:
        return AnswerAddress(self.target_kind, self.target, self.span_id)


class SentSignals(Struct, frozen=True):
    """Signals on their way to an answer. They are ordered as statements are."""

    address: AnswerAddress
    values: dict[str, float]
    given_at: datetime
    position: int = 0

    @property
    def order(self) -> tuple[datetime, int]:
        return self.given_at, self.position


def event_of(feedback: Feedback, source: str, given_at: datetime, position: int) -> FeedbackEvent:
    return FeedbackEvent(
        **address_of(feedback)._asdict(),
        reviewer=feedback.reviewer,
        correct=feedback.correct,
        comment=feedback.comment,
        true_label=feedback.true_label,
        source=source,
        given_at=given_at,
        position=position,
    )
