"""Counts each request's body against the process's allowance, from its first byte to its reply."""

import asyncio
import time

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sidecar import in_flight
from sidecar.domain.errors import UnavailableError
from sidecar.in_flight import BUSY, SMALL_SHARE, ByteAllowance

SHARE = "sidecar.share"
# While others wait for room, an upload is dropped once it lags this far behind this rate.
LAG_SECONDS, _BYTES_A_SECOND = 2.0, 2**20

_RETRY_SECONDS = 0.02
_TOO_SLOW = "the body came too slowly, while others waited for room ([ingest] max_bytes_in_flight)"


class InflightBytes:
    def __init__(self, app: ASGIApp, allowance: ByteAllowance) -> None:
        self._app, self._allowance = app, allowance

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[SHARE] = share = RequestBytes(self._allowance)
        try:
            await self._app(scope, receive, send)
        finally:
            self._allowance.release(share)


class RequestBytes:
    def __init__(self, allowance: ByteAllowance) -> None:
        self._allowance = allowance
        self._size = 0
        self._lag = 0.0

    async def grow(self, size: int) -> None:
        """Waits for room. Meanwhile nothing more is read, so the sender waits too."""
        allowance = self._allowance
        self._size += size
        if allowance.try_hold(self, self._size):
            return
        deadline = time.monotonic() + in_flight.WAIT_SECONDS
        allowance.waiting += 1
        try:
            while not allowance.try_hold(self, self._size):
                if time.monotonic() > deadline:
                    raise UnavailableError(BUSY)
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            allowance.waiting -= 1

    async def next_message(self, receive: Receive) -> Message:
        """The next piece of the body, once there is room for it."""
        message = await (receive() if self._size <= SMALL_SHARE else self._in_time(receive))
        size = len(message.get("body", b""))
        self._lag = max(min(self._lag, LAG_SECONDS) - size / _BYTES_A_SECOND, 0)
        await self.grow(size)
        return message

    async def _in_time(self, receive: Receive) -> Message:
        while self._lag < LAG_SECONDS or not self._allowance.waiting:
            began = time.monotonic()
            try:
                async with asyncio.timeout(LAG_SECONDS / 8):
                    return await receive()
            except TimeoutError:
                pass
            finally:
                # A longer wait was this process's own.
                self._lag += min(time.monotonic() - began, LAG_SECONDS / 8)
        raise HTTPException(408, _TOO_SLOW)
