"""Whether an answer, or a whole conversation, was right."""

from datetime import datetime
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from sidecar.domain.erasure import ERASED
from sidecar.domain.ids import canonical_trace_id
from sidecar.domain.record import Identifier

TARGETS = ("answer_id", "response_id", "trace_id", "id")
SESSION = "session_id"
LABEL_TARGETS = (*TARGETS, SESSION)

Ordinal = Annotated[int, Meta(ge=0, le=1_000_000)]
Category = Annotated[str, Meta(max_length=64)]


class AnswerAddress(NamedTuple):
    """How a label or a signal names its answer."""

    target_kind: str  # One of `LABEL_TARGETS`.
    target: str
    span_id: str | None = None


class Feedback(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A label for one answer, named by `answer_id`, `response_id` or `trace_id`.

    `id` is tried as each of those in turn. `correct: null` withdraws the reviewer's label.
    With `session_id` and no other id, it is a verdict on that whole conversation.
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
    step: Ordinal | None = None  # Where it went wrong, in the turn `turns_ago` before the answer's.
    turns_ago: Ordinal = 0
    category: Category | None = None
    session_id: Identifier | None = None
    service: Identifier | None = None  # Picks one conversation from a session that has several.

    def __post_init__(self) -> None:
        is_verdict = address_of(self).target_kind == SESSION
        if is_verdict and (self.step is not None or self.true_label or self.span_id):
            raise ValueError("step, true_label and span_id are about one answer: send its id")
        if self.turns_ago and self.step is None:
            raise ValueError("turns_ago says which turn `step` is in: send the step too")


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
    kind = next((target for target in LABEL_TARGETS if getattr(given, target, None)), None)
    if kind is None:
        whole = ", or a conversation with session_id" if isinstance(given, Feedback) else ""
        raise ValueError(f"name the answer with answer_id, trace_id or response_id{whole}")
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
    turns: int | None = None  # How many answers a verdict on a conversation is about.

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
    author: str | None = None
    trace_id: str | None = None
    span_id: str | None = None
    response_id: str | None = None
    time_ns: int = 0
    evaluator: str | None = None  # Its kind, where the tool says: `human`, `llm_judge` and so on.
    session_id: str | None = None


class FeedbackEvent(Struct, frozen=True, kw_only=True):
    """One piece of feedback in the history of an answer or a conversation."""

    target_kind: str  # One of `LABEL_TARGETS`.
    target: str
    span_id: str | None = None
    reviewer: str | None = None
    correct: bool | None
    comment: str | None = None
    true_label: str | None = None
    step: int | None = None
    turns_ago: int = 0
    category: str | None = None
    service: str | None = None  # Only of a verdict on a conversation.
    source: str
    # These two order statements, and stay the same when Kafka delivers one again.
    given_at: datetime
    position: int = 0

    @property
    def order(self) -> tuple[datetime, int]:
        return self.given_at, self.position

    @property
    def is_verdict(self) -> bool:
        """Whether it is about a whole conversation."""
        return self.target_kind == SESSION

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
    address = address_of(feedback)
    return FeedbackEvent(
        **address._asdict(),
        reviewer=feedback.reviewer,
        correct=feedback.correct,
        comment=feedback.comment,
        true_label=feedback.true_label,
        step=feedback.step,
        turns_ago=feedback.turns_ago,
        category=feedback.category and feedback.category.strip(),
        service=feedback.service if address.target_kind == SESSION else None,
        source=source,
        given_at=given_at,
        position=position,
    )
