"""How an answer's history of feedback gives one label."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from sidecar.domain.feedback import FeedbackEvent

# How a reviewer is named that is not known to be a person, and one that is known not to be.
EVALUATION = "evaluation:"
AUTOMATED = "automated:"
# The source of a statement by which a person, who saw all that was said before, overrules it.
CORRECTION = "correction"
# What the source becomes when the reply that was judged proves not to be the answer.
SET_ASIDE = "set_aside"

_in_order = attrgetter("order")
_content = attrgetter("correct", "comment", "true_label")


def rank(reviewer: str | None) -> int:
    """A vote counts only while there is none of a higher rank."""
    name = reviewer or ""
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
    last: dict[str | None, FeedbackEvent] = {}
    for statement in counted(history):
        if statement.source == CORRECTION:
            last = {
                reviewer: replace(vote, comment=None, true_label=None)
                for reviewer, vote in last.items()
                if vote.correct == statement.correct
            }
        last[statement.reviewer] = statement
    return sorted((s for s in last.values() if s.correct is not None), key=_in_order)


def label_of(history: Iterable[FeedbackEvent]) -> tuple[bool | None, str | None]:
    """The majority of the highest rank, the latest breaking a tie, and its last true label."""
    votes = standing(history)
    if not votes:
        return None, None
    highest = max(rank(vote.reviewer) for vote in votes)
    votes = [vote for vote in votes if rank(vote.reviewer) == highest]
    lead = sum(1 if vote.correct else -1 for vote in votes)
    label = lead > 0 if lead else votes[-1].correct
    named = [vote.true_label for vote in votes if vote.correct == label and vote.true_label]
    return label, named[-1] if named else None


def is_repeat(statement: FeedbackEvent, history: Sequence[FeedbackEvent]) -> bool:
    """Whether its reviewer said the same just before it, or just after, with no correction between.

    A label that is sent twice can reach two partitions, and its second copy be read first.
    """
    if statement.source == CORRECTION:
        return False
    if replace(statement, source=SET_ASIDE) in history:  # Delivered again.
        return True
    bearing = (s for s in history if s.reviewer == statement.reviewer or s.source == CORRECTION)
    ordered = counted(bearing)
    place = bisect_right(ordered, statement.order, key=_in_order)
    if place == 0 and statement.correct is None:
        return True
    beside = [s for s in ordered[max(place - 1, 0) : place + 1] if s.reviewer == statement.reviewer]
    return _content(statement) in map(_content, beside)
