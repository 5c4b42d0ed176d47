"""Bounds the bytes of all the request bodies that a process holds at one time."""

import threading

from starlette.types import ASGIApp, Receive, Scope, Send

from sidecar.config.ingest import IngestSettings
from sidecar.domain.errors import UnavailableError

SHARE = "sidecar.share"

_BUSY = "too many large requests are in hand ([ingest] max_bytes_in_flight); try again"


class Allowance:
    """Gives each request a share, and takes it back when the reply has gone."""

    def __init__(self, app: ASGIApp, limits: IngestSettings) -> None:
        self._app = app
        # One body must always fit, compressed and plain.
        self._free = max(limits.max_bytes_in_flight, 2 * limits.max_body_bytes)
        self._lock = threading.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SHARE] = share = Share(self)
        try:
            await self._app(scope, receive, send)
        finally:
            self.take(-share.size)

    def take(self, size: int) -> None:
        with self._lock:
            if size > self._free:
                raise UnavailableError(_BUSY)
            self._free -= size


class Share:
    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self.size = 0

    def grow(self, size: int) -> None:
        self._allowance.take(size)
        self.size += size
