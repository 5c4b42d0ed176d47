"""Bounds what a consumer decompresses.

kafka-python inflates a batch whatever its size, and fails on a bad one at every poll from then on.
It has no public hook for either, so this reaches into its fetcher, and its version is pinned.
Tests with a real broker show when a release moves these parts.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from sidecar.config.ingest import IngestSettings
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.body_limits import inflate, limit_values, too_large

_CODECS = {1: "gzip", 2: "snappy", 3: "lz4", 4: "zstd"}
# A poll ends with the message that takes it past this many plain bytes.
_POLL_BYTES = 16 * 2**20


class _RefusedBatch(bytes):
    """A whole batch, still compressed, in the place of its last message."""

    reason: str


def is_batch(value: bytes) -> bool:
    return isinstance(value, _RefusedBatch)


def check_message(value: bytes, limits: IngestSettings) -> None:
    """Raises the reason why a consumed message must not be parsed, if there is one."""
    if isinstance(value, _RefusedBatch):
        raise InvalidInputError(value.reason)
    if len(value) > limits.max_body_bytes:
        raise too_large("the message", limits.max_body_bytes)
    limit_values(value, limits.max_body_values, "the message")


def messages_in(whole: bytes, limit: int) -> list[tuple[int, int, bytes]]:
    """The offset, timestamp and value of each message of a batch that was once refused."""
    try:
        records = list(_CompressedBatch(bytearray(whole), limit))
    except CorruptRecordError as error:
        raise InvalidInputError(f"the batch is damaged: {error}") from None
    if records and isinstance(records[0].value, _RefusedBatch):
        raise InvalidInputError(records[0].value.reason)
    return [(record.offset, record.timestamp, record.value or b"") for record in records]


def bound(consumer: Any, limit: int) -> None:
    consumer._fetcher.__class__ = _Fetcher
    consumer._fetcher.PartitionRecords = partial(_PartitionRecords, limit)


class _Fetcher(Fetcher):  # type: ignore[misc]
    def fetched_records(self, *arguments: Any, **options: Any) -> Any:
        self._room = _POLL_BYTES
        return super().fetched_records(*arguments, **options)

    def _append(self, drained: Any, part: Any, max_records: int, update_offsets: bool) -> int:
        before = part.bytes_read
        part.last_byte = before + self._room
        taken: int = super()._append(drained, part, max_records, update_offsets)
        self._room -= part.bytes_read - before
        # Claiming the whole allowance ends the poll.
        return taken if self._room > 0 else max_records


class _PartitionRecords(Fetcher.PartitionRecords):  # type: ignore[misc]
    last_byte = _POLL_BYTES

    def __init__(self, limit: int, offset: int, partition: Any, records: Any, **options: Any):
        super().__init__(offset, partition, _Batches(records, limit), **options)

    def take(self, n: int) -> list[Any]:
        taken: list[Any] = super().take(1)
        try:
            while self and len(taken) < n and self.bytes_read < self.last_byte:
                taken.append(next(self.record_iterator))
        except StopIteration:
            pass
        except Exception as error:
            self._next_inline_exception = error  # As the original does: what was read counts.
        return taken


class _Batches:
    def __init__(self, records: Any, limit: int) -> None:
        self._records, self._limit = records, limit

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        if isinstance(batch, DefaultRecordBatch) and batch.compression_type in _CODECS:
            return _CompressedBatch(batch._buffer, self._limit)
        return batch


class _CompressedBatch(DefaultRecordBatch):  # type: ignore[misc]
    def __init__(self, buffer: bytearray, limit: int) -> None:
        super().__init__(buffer)
        self._limit = limit

    def __iter__(self) -> Iterator[Any]:
        whole, plain = bytes(self._buffer), bytearray()
        codec = _CODECS[self.compression_type]
        what = f"the batch of offsets {self.base_offset} to {self.last_offset}"
        try:
            for piece in inflate(whole[self.HEADER_STRUCT.size :], codec, self._limit, what):
                plain += piece
        except InvalidInputError as error:
            return iter([self._stand_in(whole, error)])
        self._buffer: bytearray = plain
        self._pos, self._decompressed = 0, True
        return self

    def _stand_in(self, whole: bytes, error: InvalidInputError) -> Any:
        value = _RefusedBatch(whole)
        value.reason = str(error)
        time = self.max_timestamp, self.timestamp_type
        return DefaultRecord(len(whole), self.last_offset, *time, None, value, [])
