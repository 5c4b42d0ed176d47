"""Bounds the bytes of all the request bodies that a process holds at one time."""

import threading

from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.config.ingest import IngestSettings
from sidecar.domain.errors import UnavailableError

SHARE = "sidecar.share"
# A body this small never waits for large ones: the server buffers as much for any connection.
SMALL_BODY = 65_536
# What a parsed value counts for. In real traces it takes less, and in the worst bodies more.
BYTES_PER_VALUE = 64

_BUSY = "too many large requests are being handled ([ingest] max_bytes_in_flight); try again"


class InflightBytes:
    """Gives each request a share, and takes it back when the reply has gone."""

    def __init__(self, app: ASGIApp, limits: IngestSettings) -> None:
        self._app = app
        self._limit = limits.max_bytes_in_flight
        self._large = 0  # The bytes of all shares that are not small.
        self._lock = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SHARE] = share = RequestBytes(self)
        try:
            await self._app(scope, receive, send)
        finally:
            self.exchange(share.size, 0)

    def exchange(self, old: int, new: int) -> None:
        """A share that is alone may pass the limit, or its request could never succeed."""
        with self._lock:
            others = self._large - _counted(old)
            if others and _counted(new) and others + new > self._limit:
                raise UnavailableError(_BUSY)
            self._large = others + _counted(new)


class RequestBytes:
    def __init__(self, allowance: InflightBytes) -> None:
        self._allowance = allowance
        self.size = 0

    def grow(self, size: int) -> None:
        self._allowance.exchange(self.size, self.size + size)
        self.size += size


def _counted(size: int) -> int:
    return size if size > SMALL_BODY else 0
