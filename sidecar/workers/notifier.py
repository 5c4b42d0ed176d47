"""Empties the outbox. Replicas take turns on each channel, and send outside any transaction."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime, timedelta
from urllib.parse import quote

from msgspec.structs import replace
from sqlalchemy import Connection

from sidecar.domain.notice import Channel, Notice
from sidecar.notify import slack
from sidecar.notify.errors import DeliveryError
from sidecar.notify.topic import Topic
from sidecar.notify.webhook import Webhook
from sidecar.pipeline.context import Context
from sidecar.store import outbox
from sidecar.store.outbox import Pace, Parcel, Shift

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 60
_KAFKA_BATCH = 1000
# A delivery waits at most about five times: to connect, for metadata, to write, and so on.
_TIMEOUTS_IN_A_LEASE = 6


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
        shift, parcel = started
        try:
            self._deliver(parcel)
        except DeliveryError as error:
            self._back_off(shift, error)
            return False
        self._finish(shift, parcel)
        return True

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _pick(self, connection: Connection, shift: Shift, now: datetime) -> Parcel: ...

    @abstractmethod
    def _deliver(self, parcel: Parcel) -> None: ...

    def _after_delivery(self, pace: Pace, now: datetime) -> tuple[Pace, datetime]:
        """The channel's new pace, and when it may next be used."""
        return pace, now

    def _sign_in(self) -> None:
        if not self._signed_in:
            with self._context.work() as work:
                outbox.serve(work.connection, self.channel, work.now)
            self._signed_in = True

    def _begin(self) -> tuple[Shift, Parcel] | None:
        with self._context.database.read() as connection:
            if not outbox.is_due(connection, self.channel, self._context.clock()):
                return None
        with self._context.work() as work:
            until = work.now + _TIMEOUTS_IN_A_LEASE * self._settings.timeout
            shift = outbox.begin(work.connection, self.channel, work.now, until)
            if shift is None:
                return None
            parcel = self._pick(work.connection, shift, work.now)
            if not parcel.size:  # Another replica has just sent the last one.
                outbox.end(work.connection, shift, shift.pace, work.now)
                return None
            return shift, replace(parcel, notices=self._completed(work.connection, parcel))

    def _completed(self, connection: Connection, parcel: Parcel) -> list[Notice]:
        ids = [notice.id for notice in parcel.notices]
        texts = outbox.previews(connection, ids) if self._settings.include_text else {}
        pages = f"{self._public_url()}/answers/"
        return [
            replace(notice, url=pages + quote(notice.id, safe=""), **texts.get(notice.id, {}))
            for notice in parcel.notices
        ]

    def _finish(self, shift: Shift, parcel: Parcel) -> None:
        with self._context.work() as work:
            pace = replace(shift.pace, failures=0)
            outbox.end(work.connection, shift, *self._after_delivery(pace, work.now))
            outbox.remove(work.connection, shift, parcel)
            outcome = "summarised" if parcel.counts else "sent"
            work.changes.notifications[self.channel, outcome] += parcel.size

    def _back_off(self, shift: Shift, error: DeliveryError) -> None:
        failures = shift.pace.failures
        wait = timedelta(seconds=max(min(2 ** min(failures, 16), _LONGEST_BACKOFF), error.wait))
        log.error("notifications will be tried again in %d s: %s", wait.total_seconds(), error)
        with self._context.work() as work:
            pace = replace(shift.pace, failures=failures + 1)
            outbox.end(work.connection, shift, pace, work.now + wait)
            work.changes.failed_deliveries[self.channel] += 1


class KafkaNotifier(Notifier):
    """Programs read the topic, so it gets every notification, with no limit on the rate."""

    channel = "kafka"

    def __init__(self, context: Context, public_url: Callable[[], str]) -> None:
        super().__init__(context, public_url)
        self._topic = Topic(context.settings)

    def close(self) -> None:
        self._topic.close()

    def _pick(self, connection: Connection, shift: Shift, now: datetime) -> Parcel:
        return outbox.pick_oldest(connection, shift, _KAFKA_BATCH)

    def _deliver(self, parcel: Parcel) -> None:
        self._topic.send(parcel.notices)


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

    def _pick(self, connection: Connection, shift: Shift, now: datetime) -> Parcel:
        is_last = self._current(shift.pace, now).sent + 1 >= self._settings.max_messages
        if is_last and outbox.backlog(connection, self.channel).depth > 1:
            return outbox.pick_all(connection, shift)
        return outbox.pick_oldest(connection, shift, 1)

    def _deliver(self, parcel: Parcel) -> None:
        if parcel.counts:
            self._webhook.post(slack.summarise(parcel.counts, f"{self._public_url()}/queue"))
        for notice in parcel.notices:
            self._webhook.post(slack.describe(notice), fallback=slack.describe_barely(notice))

    def _after_delivery(self, pace: Pace, now: datetime) -> tuple[Pace, datetime]:
        pace = self._current(pace, now)
        pace = replace(pace, sent=pace.sent + 1)
        return pace, pace.window_end if pace.sent >= self._settings.max_messages else now

    def _current(self, pace: Pace, now: datetime) -> Pace:
        """A window opens with the first message after the end of the one before."""
        if now < pace.window_end:
            return pace
        return replace(pace, window_end=now + self._settings.window, sent=0)


NOTIFIERS: dict[Channel, type[Notifier]] = {"kafka": KafkaNotifier, "webhook": WebhookNotifier}
