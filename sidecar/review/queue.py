"""A reviewer's desk: deals answers from the queue, and takes labels that can be undone."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError, NotFoundError
from sidecar.domain.feedback import Feedback, FeedbackEvent
from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.store import answers, feedback, review_queue
from sidecar.store.database import lock
from sidecar.store.review_queue import Count, ReviewPool

_SKIP_FOR = timedelta(days=1)
_TICK = timedelta(microseconds=1)


class Waiting(Struct, frozen=True):
    flagged: Count
    audit: Count

    @property
    def total(self) -> Count:
        return Count(self.flagged.value + self.audit.value, self.flagged.exact and self.audit.exact)


@dataclass(frozen=True)
class ReviewerQueue:
    """The queue as one browser sees it. `service` narrows it to one service's answers."""

    context: Context
    holder: str
    service: str | None = None

    def deal(self) -> StoredAnswer | None:
        """The answer in hand; or else the most doubtful flagged one, or one of the audit sample.

        The audit sample is dealt at random. Any other order, even newest first, could favour
        wrong answers in a way that the labels' weights cannot undo.
        """
        with self._leases() as connection:
            answer_id = review_queue.held_by(
                connection, self.holder, _since(self.context), self.service
            ) or self._draw(connection)
            if answer_id is None:
                return None
            review_queue.hold(connection, answer_id, self.holder, self._lease_end(), dealt=True)
            return answers.get(connection, answer_id)

    def hold(self, answer_id: str) -> bool:
        """Keep an answer that is on screen from the others; False when one of them has it."""
        with self._leases() as connection:
            until = self._lease_end()
            return review_queue.hold(connection, answer_id, self.holder, until, dealt=False)

    def skip(self, answer_id: str) -> None:
        with self._leases() as connection:
            review_queue.skip(connection, answer_id, self.holder, self.context.clock() + _SKIP_FOR)

    def unskip(self, answer_id: str | None) -> None:
        with self._leases() as connection:
            review_queue.unskip(connection, self.holder, answer_id)

    def skipped(self) -> int:
        with self.context.database.read() as connection:
            since = _since(self.context)
            return review_queue.count_skipped(connection, self.holder, since, self.service)

    def _draw(self, connection: Connection) -> str | None:
        audit_first = random.random() < self.context.settings.review.audit_share
        for audit in (audit_first, not audit_first):
            pool = ReviewPool(audit, _since(self.context), self.service)
            if found := review_queue.pick(connection, pool, self.holder, random.random()):
                return found
        return None

    def _lease_end(self) -> datetime:
        return self.context.clock() + self.context.settings.review.lease

    @contextmanager
    def _leases(self) -> Iterator[Connection]:
        """Reviewers take turns, on every replica. A turn lasts milliseconds."""
        with self.context.database.transaction() as connection:
            lock(connection, "duty", ["review"])
            review_queue.expire(connection, self.context.clock())
            yield connection


def waiting(context: Context, service: str | None) -> Waiting:
    with context.database.read() as connection:
        flagged, audit = (
            review_queue.size(connection, ReviewPool(audit, _since(context), service))
            for audit in (False, True)
        )
    return Waiting(flagged, audit)


def find(context: Context, answer_id: str) -> StoredAnswer:
    with context.database.read() as connection:
        scored = answers.get(connection, answer_id)
    if scored is None:
        raise NotFoundError(f"no answer has the id {answer_id[:200]!r}")
    return scored


def history(context: Context, answer_id: str) -> list[FeedbackEvent]:
    with context.database.read() as connection:
        return feedback.histories(connection, [answer_id])[answer_id]


def label(context: Context, given: Feedback) -> Feedback:
    """Store a label, and give the feedback that would undo it."""
    answer_id = find(context, given.answer_id or "").id
    own = [each for each in history(context, answer_id) if each.reviewer == given.reviewer]
    # Another replica's clock may be ahead of this one, and the reviewer's last word must win.
    given_at = max([context.clock(), *(each.given_at + _TICK for each in own)])
    message = FeedbackMessage([msgspec.to_builtins(given)], given_at)
    [[result]] = accept_feedback(context, [message], "review")
    if result.status == "rejected":
        raise InvalidInputError(result.reason)
    if not own:
        return Feedback(None, answer_id, reviewer=given.reviewer)
    before = own[-1]
    return Feedback(
        before.correct,
        answer_id,
        reviewer=given.reviewer,
        comment=before.comment,
        true_label=before.true_label,
    )


def _since(context: Context) -> datetime:
    """A label on an older answer would teach calibration nothing, or have no text to go by."""
    settings = context.settings
    return context.clock() - min(settings.calibration.window, settings.privacy.text_period)
