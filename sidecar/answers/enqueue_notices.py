"""Puts flagged answers in the outbox, in the transaction that settles them."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from sidecar.answers.notices import notice_of
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.notice import Channel
from sidecar.store import late_notices, outbox

# An answer this old is history, unless nothing of its service and model has come since.
_HISTORY = timedelta(days=1)


def enqueue_notices(
    connection: Connection, flagged: Sequence[StoredAnswer], settings: Settings, now: datetime
) -> None:
    """Those that cannot each be notified in time are counted, for one summary."""
    if not flagged:
        return
    max_age = settings.resample.max_age
    fresh = [scored for scored in flagged if now - _latest_time(scored) <= max_age]
    old = [scored for scored in flagged if now - _latest_time(scored) > max_age]
    served = open_channels(connection, settings, now)
    if fresh and served:
        outbox.add(connection, [notice_of(scored) for scored in fresh], served, now)
    late = _held_up(connection, old, max_age, now)
    for channel in sorted({*outbox.known(connection), *served}):
        late_notices.add(connection, channel, late if channel in served else late + fresh, now)


def _held_up(
    connection: Connection, old: Sequence[StoredAnswer], max_age: timedelta, now: datetime
) -> list[StoredAnswer]:
    """Leaves out history. After an outage of days, answers go on from the last that came."""
    starts = {}
    for group in {scored.group for scored in old}:
        last = late_notices.last_receipt(connection, group, now - _HISTORY)
        starts[group] = (last or now - _HISTORY) - max_age
    return [scored for scored in old if scored.time >= starts[scored.group]]


def _latest_time(scored: StoredAnswer) -> datetime:
    return scored.time + scored.turn.time_slack


def open_channels(connection: Connection, settings: Settings, now: datetime) -> list[Channel]:
    """Also those of other replicas: a worker that settles an answer may know of no Kafka."""
    return sorted(outbox.served(connection, now) | own_channels(settings))


def own_channels(settings: Settings) -> set[Channel]:
    wanted: dict[Channel, object] = {
        "kafka": settings.kafka,
        "webhook": settings.notify.webhook_url,
    }
    return {channel for channel, address in wanted.items() if address}
