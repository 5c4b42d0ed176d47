"""Bounds the bytes that a process holds at one time, whichever way they came in."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sidecar.domain.errors import UnavailableError

# A share this small never waits: the server buffers as much for any connection.
SMALL_SHARE = 65_536
# What a parsed value counts for. In real traces it takes less, and in the worst bodies more.
BYTES_PER_VALUE = 64
# An OTLP exporter gives up on a request after 10 seconds, and tries again only if it was told to.
WAIT_SECONDS = 8.0

BUSY = "too many large requests are being handled ([ingest] max_bytes_in_flight); try again"


class ByteAllowance:
    """One share at a time may pass the limit, so that shares which grow never block each other."""

    def __init__(self, limit: int) -> None:
        self.waiting = 0  # How many shares wait for room.
        self._limit = limit
        self._sizes: dict[object, int] = {}
        self._unlimited: object | None = None
        self._changed = threading.Condition()

    def try_hold(self, holder: object, size: int) -> bool:
        """Set a holder's share, if there is room for it now."""
        if size <= SMALL_SHARE or holder is self._unlimited:
            return True
        with self._changed:
            if sum(self._sizes.values()) - self._sizes.get(holder, 0) + size <= self._limit:
                self._sizes[holder] = size
            elif self._unlimited is None:
                self._unlimited = holder
                self._sizes.pop(holder, None)
                self._changed.notify_all()
            else:
                return False
        return True

    def release(self, holder: object) -> None:
        with self._changed:
            self._sizes.pop(holder, None)
            if holder is self._unlimited:
                _return_freed_memory()
                self._unlimited = None
            self._changed.notify_all()

    @contextmanager
    def share(self, size: int) -> Iterator[None]:
        """Waits for room in this thread, and raises `UnavailableError` if none comes."""
        holder = object()
        with self._changed:
            if not self._changed.wait_for(lambda: self.try_hold(holder, size), WAIT_SECONDS):
                raise UnavailableError(BUSY)
        try:
            yield
        finally:
            self.release(holder)


class InFlight:
    """Work takes these in the order in which they stand here, and before any database lock."""

    def __init__(self, limit: int) -> None:
        self.bodies = ByteAllowance(limit // 2)  # From their first byte until their reply.
        self.parsing = ByteAllowance(limit // 2)  # Exports and messages, until they are stored.
        self._long_traces = threading.Lock()

    @contextmanager
    def long_traces(self) -> Iterator[None]:
        """The turn to read long traces back. A tiny request can call for that."""
        if not self._long_traces.acquire(timeout=WAIT_SECONDS):
            raise UnavailableError("another long trace is being scored; try again")
        try:
            yield
        finally:
            self._long_traces.release()


def _return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so each would hold a body's worth."""
    with suppress(AttributeError, OSError, TypeError):  # Other C libraries have no such call.
        ctypes.CDLL(None).malloc_trim(0)
