"""Deals answers to reviewers, each to one at a time."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property

from msgspec import Struct
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import NotFoundError
from sidecar.domain.feedback import FeedbackEvent
from sidecar.store import answers, feedback, review_queue, search
from sidecar.store.database import lock
from sidecar.store.review_queue import Count, ReviewPool
from sidecar.store.search_filters import Filters

_SKIP_FOR = timedelta(days=1)
_MOST_MATCHES = 500
# These ask for labelled answers, of which the queue has none.
_OF_LABELS = {"label": None, "category": None, "confident_wrong": False}


class Waiting(Struct, frozen=True):
    flagged: Count
    audit: Count
    reported: Count = Count(0, exact=True)  # The other turns of conversations judged wrong.

    @property
    def total(self) -> Count:
        counts = self.flagged, self.audit, self.reported
        return Count(sum(each.value for each in counts), all(each.exact for each in counts))


@dataclass(frozen=True)
class QueueMatches:
    """The unlabelled answers that a narrowed queue deals, the most doubtful first."""

    ids: list[str]
    has_more: bool
    has_unread: bool  # Older answers lie beyond the search's depth.


def without_label_filters(filters: Filters) -> Filters:
    return filters.model_copy(update=_OF_LABELS)


@dataclass(frozen=True)
class ReviewerQueue:
    """The queue as one browser sees it. Any filter but `service` makes it a search's matches."""

    context: Context
    holder: str
    filters: Filters = field(default_factory=Filters)

    @property
    def service(self) -> str | None:
        return self.filters.service

    @cached_property
    def matches(self) -> QueueMatches | None:
        """None for the whole queue, of every service or of one."""
        filters = without_label_filters(self.filters)
        if filters.parameters().keys() <= {"service"}:
            return None
        # The audit sample is left to the whole queue, where it comes in random order.
        if not (filters.flagged or filters.audit or filters.conversation or filters.session_id):
            filters = filters.model_copy(update={"flagged": "true"})
        waits = review_queue.unlabelled(_since(self.context))
        depth = self.context.settings.review.search_depth
        with self.context.database.read() as connection:
            ids, unread = search.ids_by_doubt(connection, filters, waits, _MOST_MATCHES + 1, depth)
        return QueueMatches(ids[:_MOST_MATCHES], len(ids) > _MOST_MATCHES, unread)

    def deal(self) -> StoredAnswer | None:
        """The answer in hand, or else the next."""
        matches = self.matches  # Searched before the others are made to wait.
        with self._leases() as connection:
            if matches:
                answer_id = review_queue.first_free(connection, matches.ids, self.holder)
            else:
                answer_id = self._draw(connection)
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
        matches, since = self.matches, _since(self.context)
        with self.context.database.read() as connection:
            if matches:
                return review_queue.skipped_among(connection, self.holder, matches.ids)
            return review_queue.count_skipped(connection, self.holder, since, self.service)

    def _draw(self, connection: Connection) -> str | None:
        """The audit sample is dealt at random by priority, and a reported conversation whole.

        Any other order, even newest first, and stopping at a conversation's first mistake, could
        favour wrong answers in a way that the labels' weights cannot undo.
        """
        since, service, holder = _since(self.context), self.service, self.holder
        if begun := (
            review_queue.held_by(connection, holder, since, service)
            or review_queue.next_of_conversation(connection, since, service, holder)
        ):
            return begun
        pools = random.sample(["flagged", "reported"], 2)
        audit_first = random.random() < self.context.settings.review.audit_share
        for name in ("audit", *pools) if audit_first else (*pools, "audit"):
            if name == "reported":
                reported = review_queue.reported_conversations(connection, since, service, holder)
                found = random.choice(reported)[0] if reported else None
            else:
                pool = ReviewPool(name == "audit", since, service)
                found = review_queue.pick(connection, pool, holder, random.random)
            if found:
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
        reported = review_queue.count_reported(connection, _since(context), service)
    return Waiting(flagged, audit, reported)


def find(context: Context, answer_id: str) -> StoredAnswer:
    with context.database.read() as connection:
        scored = answers.get(connection, answer_id)
    if scored is None:
        raise NotFoundError(f"no answer has the id {answer_id[:200]!r}")
    return scored


def history(context: Context, answer_id: str) -> list[FeedbackEvent]:
    with context.database.read() as connection:
        return feedback.histories(connection, [answer_id])[answer_id]


def _since(context: Context) -> datetime:
    """A label on an older answer would teach calibration nothing, or have no text to go by."""
    settings = context.settings
    return context.clock() - min(settings.calibration.window, settings.privacy.text_period)
