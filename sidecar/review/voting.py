"""Labels given on the pages. Each can be sent again or undone, whichever reply was lost."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from secrets import token_hex
from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field
from msgspec.structs import replace

from sidecar.answers.context import Context, Transaction
from sidecar.answers.feedback import addressing
from sidecar.answers.feedback.labelling import store_feedback
from sidecar.domain.errors import ConflictError, InvalidInputError, NotFoundError
from sidecar.domain.feedback import AnswerAddress, Category, FeedbackEvent, Ordinal
from sidecar.domain.ids import digest
from sidecar.domain.labels import (
    NO_DETAILS,
    REVIEW,
    content_of,
    deciding,
    last_word,
    voter,
)
from sidecar.domain.record import Identifier
from sidecar.store import feedback, review_actions
from sidecar.store.review_actions import ReviewAction

_TICK = timedelta(microseconds=1)
_UNDO_FOR = timedelta(days=7)

UndoOutcome = Literal["undone", "gone", "changed", "forgotten"]


class PageLabel(Struct, frozen=True, forbid_unknown_fields=True):
    """A detail that is left out stays as the reviewer last gave it with the same verdict."""

    answer_id: Identifier
    correct: bool
    # The browser makes it up, and undoes the label by it.
    action: Identifier = field(default_factory=token_hex)
    seen: Ordinal | None = None  # How many statements the answer had when it was shown.
    reviewer: Identifier | None = None
    comment: Annotated[str, Meta(max_length=10_000)] | UnsetType | None = UNSET
    true_label: Annotated[str, Meta(max_length=1000)] | UnsetType | None = UNSET
    step: Ordinal | UnsetType | None = UNSET
    turns_ago: Ordinal | UnsetType = UNSET
    category: Category | UnsetType | None = UNSET


def unnamed_reviewer(holder: str) -> str:
    """The name under which a browser votes while its reviewer gives none."""
    return f"Unnamed {digest('reviewer', holder)[:8]}"


def label(context: Context, holder: str, given: PageLabel) -> None:
    """Raises `ConflictError` if somebody else has decided otherwise since it was shown."""
    unnamed = unnamed_reviewer(holder)
    reviewer = given.reviewer if voter(given.reviewer) else unnamed
    with context.transaction() as tx:
        answer_id, history = _locked(tx, given.answer_id)
        if review_actions.find(tx.connection, given.action):
            return  # It has been stored, or its undo overtook it.
        if given.seen not in (None, len(history)):
            _refuse_unseen(history, {voter(reviewer), voter(unnamed)}, given.correct)
        blank = _blank(answer_id, reviewer, _next_time(tx, history))
        # Somebody who gives a name later is still one voter.
        namelessly = last_word(unnamed, history) if reviewer != unnamed else None
        before = last_word(reviewer, history) or namelessly
        kept = before if before and before.correct == given.correct else blank
        details = {
            name: getattr(kept if getattr(given, name) is UNSET else given, name)
            for name in NO_DETAILS
        }
        withdrawn = [replace(blank, reviewer=unnamed)] if namelessly else []
        _store(tx, [*withdrawn, replace(blank, correct=given.correct, position=1, **details)])
        _note(tx, ReviewAction(given.action, answer_id, blank.given_at, undone=False))


def undo(context: Context, answer_id: str, action_id: str, confirmed: bool) -> UndoOutcome:
    """Restore what the reviewer had said before. `confirmed` says that the label's reply came."""
    with context.transaction() as tx:
        try:
            answer_id, history = _locked(tx, answer_id)
        except NotFoundError:
            return "gone"
        action = review_actions.find(tx.connection, action_id)
        if action is None and confirmed:
            return "forgotten"
        action = action or ReviewAction(action_id, answer_id, None, undone=False)
        if action.undone:
            return "undone"
        made = [
            each for each in history if (each.source, each.given_at) == (REVIEW, action.given_at)
        ]
        if not all(_still_stands(each, history) for each in made):
            return "changed"
        now = _next_time(tx, history)
        _store(tx, [_restored(each, history, now) for each in made])
        _note(tx, action._replace(undone=True))
    return "undone"


def _locked(tx: Transaction, answer_id: str) -> tuple[str, list[FeedbackEvent]]:
    [found], _ = addressing.lock_addressed(tx, [AnswerAddress("answer_id", answer_id)])
    if found.answer_id is None:
        raise NotFoundError("this answer is no longer stored")
    return found.answer_id, feedback.histories(tx.connection, [found.answer_id])[found.answer_id]


def _refuse_unseen(history: Sequence[FeedbackEvent], own: set[str], correct: bool) -> None:
    others = [vote for vote in deciding(history) if voter(vote.reviewer) not in own]
    if others and others[-1].correct != correct:
        verdict = "correct" if others[-1].correct else "incorrect"
        name = others[-1].reviewer or "Somebody"
        raise ConflictError(f"{name} marked this answer {verdict} while you had it open")


def _next_time(tx: Transaction, history: Sequence[FeedbackEvent]) -> datetime:
    """Another replica's clock may be ahead of this one, and the reviewer's last word must win."""
    return max([tx.now, *(each.given_at + _TICK for each in history)])


def _blank(answer_id: str, reviewer: str | None, given_at: datetime) -> FeedbackEvent:
    return FeedbackEvent(
        target_kind="answer_id",
        target=answer_id,
        reviewer=reviewer,
        correct=None,
        source=REVIEW,
        given_at=given_at,
    )


def _still_stands(statement: FeedbackEvent, history: Sequence[FeedbackEvent]) -> bool:
    last = last_word(statement.reviewer, history)
    return content_of(last) == content_of(statement) if last else statement.correct is None


def _restored(
    statement: FeedbackEvent, history: Sequence[FeedbackEvent], now: datetime
) -> FeedbackEvent:
    earlier = (each for each in history if each.given_at < statement.given_at)
    blank = _blank(statement.target, statement.reviewer, now)
    before = last_word(statement.reviewer, earlier) or blank
    details = {name: getattr(before, name) for name in NO_DETAILS}
    return replace(blank, correct=before.correct, position=statement.position, **details)


def _store(tx: Transaction, statements: Sequence[FeedbackEvent]) -> None:
    for result in store_feedback(tx, statements):
        if result.status == "rejected":
            raise InvalidInputError(result.reason)


def _note(tx: Transaction, action: ReviewAction) -> None:
    review_actions.expire(tx.connection, tx.now)
    review_actions.save(tx.connection, action, tx.now + _UNDO_FOR)
