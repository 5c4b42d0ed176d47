"""How an answer's history of feedback gives one label."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.domain.feedback import FeedbackEvent

# How a reviewer is named that is not known to be a person, and one that is known not to be.
EVALUATION = "evaluation:"
AUTOMATED = "automated:"
# The source of a statement by which a person, who saw all that was said before, overrules it.
CORRECTION = "correction"
# What the source becomes when the reply that was judged proves not to be the answer.
SET_ASIDE = "set_aside"
# The source of a label that was given on the review pages.
REVIEW = "review"
# The source and the reviewer of a label that follows from a verdict on the whole conversation.
CONVERSATION = "conversation"
BY_CONVERSATION = f"{EVALUATION}{CONVERSATION}"

# What a statement may say beside its verdict, each with the value that says nothing.
NO_DETAILS: dict[str, Any] = {
    "comment": None,
    "true_label": None,
    "step": None,
    "turns_ago": 0,
    "category": None,
}

content_of = attrgetter("correct", *NO_DETAILS)
_in_order = attrgetter("order")


class Mistake(NamedTuple):
    """Where an answer went wrong, and how."""

    step: int | None = None
    turns_ago: int = 0
    category: str | None = None


def voter(reviewer: str | None) -> str:
    """Names that differ only in case, spacing or Unicode form are one person's."""
    return " ".join(unicodedata.normalize("NFKC", reviewer or "").casefold().split())


def rank(reviewer: str | None) -> int:
    """A vote counts only while there is none of a higher rank."""
    name = voter(reviewer)
    return 0 if name.startswith(AUTOMATED) else 1 if name.startswith(EVALUATION) else 2


def is_person(reviewer: str | None) -> bool:
    return rank(reviewer) == rank(None)


def counted(history: Iterable[FeedbackEvent]) -> list[FeedbackEvent]:
    """The statements about the answer's own reply, oldest first."""
    return sorted((each for each in history if each.source != SET_ASIDE), key=_in_order)


def standing(history: Iterable[FeedbackEvent]) -> list[FeedbackEvent]:
    """Each reviewer's last word, oldest first. All unnamed feedback counts as one reviewer's.

    A correction sets aside the earlier votes against it, and its words replace all earlier ones.
    """
    last: dict[str, FeedbackEvent] = {}
    for statement in counted(history):
        if statement.source == CORRECTION:
            last = {
                reviewer: replace(vote, **NO_DETAILS)
                for reviewer, vote in last.items()
                if vote.correct == statement.correct
            }
        last[voter(statement.reviewer)] = statement
    return sorted((s for s in last.values() if s.correct is not None), key=_in_order)


def deciding(history: Iterable[FeedbackEvent]) -> list[FeedbackEvent]:
    """The votes of the highest rank's majority, oldest first. The latest breaks a tie."""
    votes = standing(history)
    highest = max((rank(vote.reviewer) for vote in votes), default=0)
    votes = [vote for vote in votes if rank(vote.reviewer) == highest]
    lead = sum(1 if vote.correct else -1 for vote in votes)
    return [vote for vote in votes if vote.correct == (lead > 0 if lead else votes[-1].correct)]


def label_of(history: Iterable[FeedbackEvent]) -> tuple[bool | None, str | None]:
    """The verdict of the deciding votes, and their last true label."""
    votes = deciding(history)
    named = [vote.true_label for vote in votes if vote.true_label]
    return votes[0].correct if votes else None, named[-1] if named else None


def mistake_of(history: Iterable[FeedbackEvent]) -> Mistake:
    """The last step and the last category that the deciding votes name."""
    votes = deciding(history)[::-1]
    placed = next((Mistake(v.step, v.turns_ago) for v in votes if v.step is not None), Mistake())
    return placed._replace(category=next((v.category for v in votes if v.category), None))


def last_word(reviewer: str | None, history: Iterable[FeedbackEvent]) -> FeedbackEvent | None:
    """The reviewer's standing vote."""
    own = voter(reviewer)
    return next((vote for vote in standing(history) if voter(vote.reviewer) == own), None)


def completed(statement: FeedbackEvent, history: Iterable[FeedbackEvent]) -> FeedbackEvent:
    """A verdict that is given again keeps the details that it leaves out. Empty text clears one."""
    earlier = (each for each in history if each.order <= statement.order)
    before = last_word(statement.reviewer, earlier)
    is_whole = statement.source in (REVIEW, CORRECTION)
    if is_whole or before is None or before.correct != statement.correct:
        before = statement
    placed = before if statement.step is None else statement
    words = {
        name: getattr(before if getattr(statement, name) is None else statement, name) or None
        for name in ("comment", "true_label", "category")
    }
    return replace(statement, step=placed.step, turns_ago=placed.turns_ago, **words)


def is_repeat(statement: FeedbackEvent, history: Sequence[FeedbackEvent]) -> bool:
    """Whether its reviewer said the same just before it, or just after, with no correction between.

    A label that is sent twice can reach two partitions, and its second copy be read first.
    """
    if statement.source == CORRECTION:
        return False
    if replace(statement, source=SET_ASIDE) in history:  # Delivered again.
        return True
    own = voter(statement.reviewer)
    ordered = counted(s for s in history if voter(s.reviewer) == own or s.source == CORRECTION)
    place = bisect_right(ordered, statement.order, key=_in_order)
    if place == 0 and statement.correct is None:
        return True
    beside = [s for s in ordered[max(place - 1, 0) : place + 1] if voter(s.reviewer) == own]
    return content_of(statement) in map(content_of, beside)
