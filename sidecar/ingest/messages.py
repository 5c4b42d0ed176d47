"""Stores a batch of Kafka messages. What can never be stored becomes a dead letter."""

import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import replace

from sidecar.answers.context import Context, Transaction
from sidecar.answers.dead_letters.storing import describe_fault, store_dead_letters, summarise
from sidecar.broker import check_message, is_batch, messages_in
from sidecar.config.settings import Settings
from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.ingest.exports import OtlpSignal
from sidecar.ingest.intake import FeedbackMessage, accept_feedback, accept_payloads
from sidecar.ingest.isolating import accept_slices
from sidecar.parsing.json_values import parse_json
from sidecar.parsing.records import batch_of
from sidecar.store import dead_letters
from sidecar.store.dead_letters import DeadLetter, Kind
from sidecar.traces import SLICE_BYTES, Payload, read_payload, read_slices

log = logging.getLogger(__name__)

_WHOLE_BATCH = "the payload is a whole Kafka batch, still compressed"
_PARSED_SIZE = 4  # About how many times its bytes a message takes once it is parsed.
_EXPIRED = "the messages were deleted by Kafka"


class KafkaMessage(Struct, frozen=True):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    value: bytes


def store_messages(context: Context, messages: Sequence[KafkaMessage]) -> None:
    """When it returns, every message is in the database. Safe to call again after an error."""
    for group, size in _groups(messages):
        with context.in_flight.parsing.share(size * _PARSED_SIZE):
            refused = try_messages(context, group)
        if refused:
            with context.transaction() as tx:
                store_dead_letters(tx, (_letter(tx, each, why) for each, why in refused.items()))


def _groups(messages: Sequence[KafkaMessage]) -> Iterator[tuple[list[KafkaMessage], int]]:
    """As many as are parsed at once, with their bytes. A large message is a group by itself."""
    group: list[KafkaMessage] = []
    size = 0
    for message in messages:
        if group and size + len(message.value) > SLICE_BYTES:
            yield group, size
            group, size = [], 0
        group.append(message)
        size += len(message.value)
    if group:
        yield group, size


def note_expired(context: Context, topic: str, partition: int, offsets: range) -> None:
    """A dead letter outlasts the process, and raises the alert."""
    reason = (
        f"Kafka deleted offsets {offsets[0]} to {offsets[-1]} of {topic}[{partition}] before they "
        f"were read, so up to {len(offsets)} messages are lost: raise the topic's retention"
    )
    log.error(reason)
    with context.transaction() as tx:
        letter = DeadLetter(reason, b"", tx.now, topic, partition, offsets[0], altered=_EXPIRED)
        kind = _kind_of(tx.settings, topic)
        # It has no payload to tell it from the next such letter.
        if dead_letters.add(tx.connection, replace(letter, kind=kind), reason.encode()):
            tx.changes.dead_letters[topic] += 1


def try_messages(context: Context, messages: Sequence[KafkaMessage]) -> dict[KafkaMessage, str]:
    """Store what can be stored, and give the reason for each message that was not, or not all.

    An unforeseen error is narrowed down to its message and trace, so that it cannot stop the rest.
    """
    try:
        return _store(context, messages)
    except UnavailableError:
        raise
    except Exception as error:
        if len(messages) > 1:
            half = len(messages) // 2
            return try_messages(context, messages[:half]) | try_messages(context, messages[half:])
        [message] = messages
        log.exception("failed on %s[%d] at %d", message.topic, message.partition, message.offset)
        return {message: describe_fault(error)}


def messages_of(letter: DeadLetter, settings: Settings) -> list[KafkaMessage]:
    """What a dead letter with a payload holds, on the topic that now has its kind."""
    topics, partition = settings.topics, letter.partition or 0
    topic = {"feedback": topics.feedback, "logs": topics.logs}.get(letter.kind, topics.spans)
    if letter.altered:
        batch = messages_in(letter.payload, settings.ingest.max_body_bytes)
        return [KafkaMessage(topic, partition, *message) for message in batch]
    sent_ms = round((letter.sent_at or letter.received_at).timestamp() * 1000)
    return [KafkaMessage(topic, partition, letter.offset or 0, sent_ms, letter.payload)]


def _store(context: Context, messages: Sequence[KafkaMessage]) -> dict[KafkaMessage, str]:
    topics = context.settings.topics
    payloads: dict[KafkaMessage, Payload] = {}
    labels: dict[KafkaMessage, FeedbackMessage] = {}
    reasons: dict[KafkaMessage, list[str]] = {}
    for message in messages:
        try:
            check_message(message.value, context.settings.ingest)
            signal: OtlpSignal = "logs" if message.topic == topics.logs else "traces"
            if message.topic == topics.feedback:
                labels[message] = _feedback(message, context.clock())
            elif len(messages) == 1:
                slices = read_slices(message.value, signal)
                reasons[message] = accept_slices(context, slices, keep_failed=False)
            else:
                payloads[message] = read_payload(message.value, signal)
        except InvalidInputError as error:
            reasons[message] = [str(error)]
    refusals = accept_payloads(context, list(payloads.values()))
    reasons.update(zip(payloads, refusals, strict=True))
    results = accept_feedback(context, list(labels.values()), "kafka")
    for message, outcome in zip(labels, results, strict=True):
        reasons[message] = [result.fault for result in outcome if result.fault]
    return {message: summarise(found) for message, found in reasons.items() if found}


def _feedback(message: KafkaMessage, now: datetime) -> FeedbackMessage:
    """It counts from when it was produced, so that a redelivery cannot undo a later correction."""
    return FeedbackMessage(
        batch_of(parse_json(message.value)), _sent_at(message, now), message.offset
    )


def _sent_at(message: KafkaMessage, now: datetime) -> datetime:
    seconds = message.timestamp_ms / 1000
    return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < now.timestamp() else now


def _kind_of(settings: Settings, topic: str) -> Kind:
    kinds: dict[str, Kind] = {settings.topics.logs: "logs", settings.topics.feedback: "feedback"}
    return kinds.get(topic, "traces")


def _letter(tx: Transaction, message: KafkaMessage, reason: str) -> DeadLetter:
    place = message.topic, message.partition, message.offset
    kind, sent_at = _kind_of(tx.settings, message.topic), _sent_at(message, tx.now)
    altered = _WHOLE_BATCH if is_batch(message.value) else None
    return DeadLetter(reason, message.value, tx.now, *place, kind, sent_at, altered)
