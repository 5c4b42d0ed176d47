"""How an answer's history of feedback gives one label."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from sidecar.domain.feedback import Statement

_in_order = attrgetter("order")
_content = attrgetter("correct", "comment", "true_label")


def standing(history: Iterable[Statement]) -> list[Statement]:
    """Each reviewer's last word, oldest first. All unnamed feedback counts as one reviewer's."""
    last = {statement.reviewer: statement for statement in sorted(history, key=_in_order)}
    return sorted((s for s in last.values() if s.correct is not None), key=_in_order)


def label_of(history: Iterable[Statement]) -> tuple[bool | None, str | None]:
    """The reviewers' majority, the latest breaking a tie, and the true label that it last gave."""
    votes = standing(history)
    if not votes:
        return None, None
    lead = sum(1 if vote.correct else -1 for vote in votes)
    label = lead > 0 if lead else votes[-1].correct
    named = [vote.true_label for vote in votes if vote.correct == label and vote.true_label]
    return label, named[-1] if named else None


def is_repeat(statement: Statement, history: Iterable[Statement]) -> bool:
    """Whether its reviewer said the same just before it, or just after.

    A label that is sent twice can reach two partitions, and its second copy be read first.
    """
    own = sorted((s for s in history if s.reviewer == statement.reviewer), key=_in_order)
    place = bisect_right(own, statement.order, key=_in_order)
    if place == 0 and statement.correct is None:
        return True
    return _content(statement) in map(_content, own[max(place - 1, 0) : place + 1])
