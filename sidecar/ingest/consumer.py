"""A member of the Kafka consumer group. An offset is committed only after its message is stored."""

import logging
import threading
import time
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition
from kafka.errors import CommitFailedError, KafkaError, KafkaTimeoutError, RebalanceInProgressError
from kafka.structs import MemberState

from sidecar.answers.context import Context
from sidecar.broker import open_consumer
from sidecar.domain.errors import UnavailableError
from sidecar.ingest.messages import KafkaMessage, note_expired, store_messages

log = logging.getLogger(__name__)

_POLL_MS = 1000
_CALL_MS = 5000
_LAG_EVERY_SECONDS = 3


class Consumer:
    def __init__(self, context: Context, stop: threading.Event) -> None:
        self._context = context
        self._stop = stop
        self._lag_due = 0.0
        self._session = context.settings.ingest.session_timeout.total_seconds()
        topics = context.settings.topics
        self._topics = sorted({topics.spans, topics.logs, topics.feedback})
        self._client: Any = None
        # Fetched but not yet stored. While it waits nothing more is fetched, so memory stays flat.
        self._batch: list[KafkaMessage] = []
        self._uncommitted: dict[TopicPartition, OffsetAndMetadata] = {}
        self._next_offsets: dict[TopicPartition, int] = {}

    def step(self) -> bool:
        try:
            self._client = self._client or self._connect()
            if not self._join():
                return False
            self._fetch()
            try:
                self._store()
                self._commit()
            finally:
                # Last, since one partition without a leader makes it fail.
                self._report_lag()
        except KafkaError as error:
            brokers = ",".join(self._context.settings.kafka)
            raise UnavailableError(f"Kafka at {brokers} failed: {error}") from error
        return True

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close(autocommit=False, timeout_ms=_CALL_MS)

    def _connect(self) -> Any:
        settings = self._context.settings
        return open_consumer(
            settings,
            *self._topics,
            group_id=settings.kafka_group,
            client_id="sidecar",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            metadata_max_age_ms=3000,  # So that new topics and partitions are noticed soon.
            bootstrap_timeout_ms=_CALL_MS,
            session_timeout_ms=int(self._session * 1000),
            heartbeat_interval_ms=int(min(self._session / 5, 3) * 1000),
            fetch_max_bytes=8 * 2**20,
            # Partitions of a backlog advance together, or the halves of a trace would be read so
            # far apart that the first is scored alone. A larger batch still comes, whole.
            max_partition_fetch_bytes=2**17,
        )

    def _join(self) -> bool:
        """See a rebalance through to its end. False when told to stop before that.

        kafka-python 3.0 loses a join that ends between two polls, and can then stay out of the
        group for good. Nothing public resumes it.
        """
        if self._client.group_metadata().state == MemberState.STABLE:
            return True
        coordinator = self._client._coordinator
        coordinator.request_rejoin()
        # The group waits a whole session for a member that died.
        deadline = time.monotonic() + self._session + 5
        while not coordinator.ensure_active_group(timeout_ms=_POLL_MS):
            if self._stop.is_set():
                return False
            if time.monotonic() > deadline:
                raise KafkaTimeoutError("could not join the consumer group")
        return True

    def _fetch(self) -> None:
        """Polls even while a batch waits for the database, in order to stay in the group."""
        client = self._client
        if self._batch:
            client.pause(*client.assignment())
        elif client.paused():
            client.resume(*client.paused())
        try:
            fetched = client.poll(timeout_ms=_POLL_MS)
        except Exception:
            # It may have moved past messages that it never gave us. A new client starts from
            # the committed offsets, so a later commit cannot skip them.
            self._uncommitted = {}
            self.close()
            raise
        self._batch += [
            KafkaMessage(item.topic, item.partition, item.offset, item.timestamp, item.value or b"")
            for items in fetched.values()
            for item in items
        ]

    def _store(self) -> None:
        if self._batch:
            self._note_expired()
            store_messages(self._context, self._batch)
            for message in self._batch:
                partition = TopicPartition(message.topic, message.partition)
                self._uncommitted[partition] = OffsetAndMetadata(message.offset + 1)
                self._next_offsets[partition] = message.offset + 1
            self._batch = []

    def _note_expired(self) -> None:
        """When Kafka has deleted the next messages, the client goes on in silence."""
        expected = dict(self._next_offsets)
        for message in self._batch:
            partition = TopicPartition(message.topic, message.partition)
            start, expected[partition] = expected.get(partition, 0), message.offset + 1
            if message.offset <= start:
                continue
            # Another member may have read them. A new group has missed nothing.
            start = max(start, self._client.committed(partition, timeout_ms=_CALL_MS) or 0)
            if 0 < start < message.offset:
                # Transactions and compaction leave gaps too, but not before the log's start.
                oldest = self._client.beginning_offsets([partition], timeout_ms=_CALL_MS)[partition]
                if missed := range(start, min(oldest, message.offset)):
                    note_expired(self._context, message.topic, message.partition, missed)

    def _commit(self) -> None:
        """A commit lost to a rebalance only means that stored messages come again."""
        owned = self._client.assignment()
        offsets = {key: offset for key, offset in self._uncommitted.items() if key in owned}
        try:
            if offsets:
                self._client.commit(offsets, timeout_ms=_CALL_MS)
        except (CommitFailedError, RebalanceInProgressError):
            log.info("the group is rebalancing; the last batch may be read again")
        else:
            self._uncommitted = {}

    def _report_lag(self) -> None:
        if time.monotonic() < self._lag_due:
            return
        lag = dict.fromkeys(self._topics, 0)
        for message in self._batch:
            lag[message.topic] += 1
        partitions = list(self._client.assignment())
        # The broker is asked, since a paused consumer hears of no new messages.
        ends = self._client.end_offsets(partitions, timeout_ms=_CALL_MS) if partitions else {}
        for partition, end in ends.items():
            position = self._client.position(partition, timeout_ms=_CALL_MS)
            lag[partition.topic] += max(end - position, 0) if position is not None else 0
        self._context.metrics.set_lag(lag)
        self._lag_due = time.monotonic() + _LAG_EVERY_SECONDS
