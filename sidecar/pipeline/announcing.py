"""Puts flagged answers in the outbox, in the transaction that settles them."""

from collections.abc import Sequence
from datetime import datetime

from sqlalchemy import Connection

from sidecar.config.settings import Settings
from sidecar.domain.answer import Scored
from sidecar.domain.notice import Channel, notice_of
from sidecar.store import outbox


def announce(
    connection: Connection, flagged: Sequence[Scored], settings: Settings, now: datetime
) -> None:
    max_age = settings.resample.max_age
    notices = [notice_of(scored) for scored in flagged if now - scored.time <= max_age]
    if notices:
        outbox.add(connection, notices, open_channels(connection, settings, now), now)


def open_channels(connection: Connection, settings: Settings, now: datetime) -> list[Channel]:
    """Also those of other replicas: a worker that settles an answer may know of no Kafka."""
    return sorted(outbox.served(connection, now) | own_channels(settings))


def own_channels(settings: Settings) -> set[Channel]:
    wanted: dict[Channel, object] = {
        "kafka": settings.kafka,
        "webhook": settings.notify.webhook_url,
    }
    return {channel for channel, address in wanted.items() if address}
