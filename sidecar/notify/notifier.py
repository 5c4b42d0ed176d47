"""Empties the outbox. Replicas take turns on each channel, and send outside any transaction."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import astuple, replace
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.answers.notices import completed, notice_of
from sidecar.domain.notice import Channel, LateAnswers, Notice
from sidecar.notify import slack
from sidecar.notify.channels import DeliveryError, Topic, Webhook
from sidecar.store import answers, filters, late_notices, outbox
from sidecar.store.outbox import ChannelLease, ChannelState, Delivery

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 60
_KAFKA_BATCH = 200  # Each one's answer is read whole.
# A delivery waits at most about five times: to connect, for metadata, to write, and so on.
_TIMEOUTS_IN_A_LEASE = 6
# A backlog is summed up once no more of it has come for this long, and at least once an hour.
_BACKLOG_ENDS_AFTER = timedelta(seconds=15)
_LONGEST_BACKLOG = timedelta(hours=1)


class Notifier(ABC):
    """A notification leaves the outbox only after its receiver has accepted it."""

    channel: Channel

    def __init__(self, context: Context, public_url: Callable[[], str]) -> None:
        self._context, self._public_url = context, public_url
        self._settings = context.settings.notify
        self._signed_in = False

    def step(self) -> bool:
        self._sign_in()
        started = self._begin()
        if started is None:
            return False
        lease, delivery = started
        try:
            self._deliver(delivery)
        except DeliveryError as error:
            back_off(self._context, lease, error, "notifications")
            return False
        self._finish(lease, delivery)
        return True

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _pick(self, connection: Connection, lease: ChannelLease, now: datetime) -> Delivery: ...

    @abstractmethod
    def _deliver(self, delivery: Delivery) -> None: ...

    def _after_delivery(self, pace: ChannelState, now: datetime) -> tuple[ChannelState, datetime]:
        """The channel's new pace, and when it may next be used."""
        return pace, now

    def _sign_in(self) -> None:
        if not self._signed_in:
            with self._context.transaction() as tx:
                outbox.serve(tx.connection, self.channel, tx.now)
            self._signed_in = True

    def _begin(self) -> tuple[ChannelLease, Delivery] | None:
        with self._context.database.read() as connection:
            if not self._is_due(connection, self._context.clock()):
                return None
        with self._context.transaction() as tx:
            until = tx.now + _TIMEOUTS_IN_A_LEASE * self._settings.timeout
            lease = outbox.begin(tx.connection, self.channel, tx.now, until)
            if lease is None:
                return None
            delivery = self._pick(tx.connection, lease, tx.now)
            if not delivery.size:  # Another replica has just sent the last one.
                outbox.end(tx.connection, lease, lease.pace, tx.now)
                return None
            return lease, replace(delivery, notices=self._completed(tx.connection, delivery))

    def _is_due(self, connection: Connection, now: datetime) -> bool:
        if self._summary_is_due(connection, now):
            return outbox.is_free(connection, self.channel, now)
        return outbox.is_due(connection, self.channel, now)

    def _summary_is_due(self, connection: Connection, now: datetime) -> bool:
        quiet_since = now - min(_BACKLOG_ENDS_AFTER, self._settings.window)
        return late_notices.is_due(connection, self.channel, quiet_since, now - _LONGEST_BACKLOG)

    def _completed(self, connection: Connection, delivery: Delivery) -> list[Notice]:
        named = filters.among_ids([notice.id for notice in delivery.notices])
        stored = {each.id: each for each in answers.newest(connection, [named], _KAFKA_BATCH)}
        site, include_text = self._public_url(), self._settings.include_text
        return [
            completed(each, stored.get(each.id), site, include_text) for each in delivery.notices
        ]

    def _finish(self, lease: ChannelLease, delivery: Delivery) -> None:
        with self._context.transaction() as tx:
            pace = replace(lease.pace, failures=0)
            held = outbox.end(tx.connection, lease, *self._after_delivery(pace, tx.now))
            outbox.remove(tx.connection, lease, delivery)
            if delivery.late and held:  # Else another replica has sent the same counts.
                late_notices.remove(tx.connection, self.channel, delivery.late, tx.now)
            outcome = "summarised" if delivery.counts or delivery.late else "sent"
            tx.changes.notifications[self.channel, outcome] += delivery.size


def back_off(context: Context, lease: ChannelLease, error: DeliveryError, what: str) -> None:
    failures = lease.pace.failures
    wait = timedelta(seconds=max(min(2 ** min(failures, 16), _LONGEST_BACKOFF), error.wait))
    log.error("%s will be tried again in %d s: %s", what, wait.total_seconds(), error)
    with context.transaction() as tx:
        outbox.end(tx.connection, lease, replace(lease.pace, failures=failures + 1), tx.now + wait)
        tx.changes.failed_deliveries[lease.channel] += 1


class KafkaNotifier(Notifier):
    """Programs read the topic, so it gets every notification, with no limit on the rate."""

    channel = "kafka"

    def __init__(self, context: Context, public_url: Callable[[], str]) -> None:
        super().__init__(context, public_url)
        self._topic = Topic(context.settings)

    def close(self) -> None:
        self._topic.close()

    def _pick(self, connection: Connection, lease: ChannelLease, now: datetime) -> Delivery:
        if self._summary_is_due(connection, now) and (
            late := late_notices.read(connection, self.channel)
        ):
            return Delivery(notices=_standing_for(connection, late), late=late)
        return outbox.pick_oldest(connection, lease, _KAFKA_BATCH)

    def _deliver(self, delivery: Delivery) -> None:
        self._topic.send(delivery.notices)


class WebhookNotifier(Notifier):
    """People read the webhook. The last message of a window sums up all that still waits."""

    channel = "webhook"

    def __init__(self, context: Context, public_url: Callable[[], str]) -> None:
        super().__init__(context, public_url)
        url = self._settings.webhook_url
        timeout = self._settings.timeout.total_seconds()
        self._webhook = Webhook(url.get_secret_value() if url else "", timeout)

    def close(self) -> None:
        self._webhook.close()

    def _pick(self, connection: Connection, lease: ChannelLease, now: datetime) -> Delivery:
        depth, oldest = astuple(outbox.backlog(connection, self.channel))
        summary_is_due = self._summary_is_due(connection, now)
        late = late_notices.read(connection, self.channel) if summary_is_due else None
        overdue = oldest and now - oldest > self._context.settings.resample.max_age
        if overdue and (depth > 1 or late):
            return replace(outbox.pick_all(connection, lease), late=late, overdue_since=oldest)
        if late:
            return Delivery(late=late)
        is_last = self._current(lease.pace, now).sent + 1 >= self._settings.max_messages
        if is_last and depth > 1:
            return outbox.pick_all(connection, lease)
        return outbox.pick_oldest(connection, lease, 1)

    def _deliver(self, delivery: Delivery) -> None:
        queue, counts = f"{self._public_url()}/queue", Counter(delivery.counts)
        starts = [delivery.overdue_since] if delivery.overdue_since else []
        if delivery.late:
            counts.update(delivery.late.services)
            starts.append(delivery.late.since)
        if counts:
            summary = slack.summarise(counts, queue, late_since=min(starts, default=None))
            self._webhook.post(summary, slack.summarise_without_text(counts, queue))
        for notice in delivery.notices:
            self._webhook.post(slack.describe(notice), slack.describe_without_text(notice), notice)

    def _after_delivery(self, pace: ChannelState, now: datetime) -> tuple[ChannelState, datetime]:
        pace = self._current(pace, now)
        pace = replace(pace, sent=pace.sent + 1)
        return pace, pace.window_end if pace.sent >= self._settings.max_messages else now

    def _current(self, pace: ChannelState, now: datetime) -> ChannelState:
        """A window opens with the first message after the end of the one before."""
        if now < pace.window_end:
            return pace
        return replace(pace, window_end=now + self._settings.window, sent=0)


def _standing_for(connection: Connection, late: LateAnswers) -> list[Notice]:
    """The most doubtful of them carries the counts, so that every message has one shape."""
    among = [*filters.between(late.since, late.until), filters.flagged_in(late.services)]
    found = filters.most_doubtful(connection, among, 1)
    return [replace(notice_of(scored), late=late) for scored in found]


NOTIFIERS: dict[Channel, type[Notifier]] = {"kafka": KafkaNotifier, "webhook": WebhookNotifier}
