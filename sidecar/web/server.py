"""Serves an application from a thread."""

import asyncio
import socket
import ssl
import threading

import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sidecar.config.settings import split_address
from sidecar.domain.errors import SettingsError
from sidecar.web.common import BODY_SECONDS

MAX_HEAD_BYTES = 65_536
HEAD_SECONDS = 30


class _BoundedProtocol(HttpToolsProtocol):
    """The parser would gather headers, or wait for them, without end, before any token is seen."""

    _unfinished = 0
    _cut_off: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._allow(HEAD_SECONDS)

    def connection_lost(self, exc: Exception | None) -> None:
        self._allow(None)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._cut_off is None:
            self._allow(HEAD_SECONDS)
        self._unfinished += len(data)
        super().data_received(data)
        if self._unfinished > MAX_HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"the URL and headers are larger than {MAX_HEAD_BYTES} bytes")

    def on_headers_complete(self) -> None:
        self._unfinished = 0
        # A route that reads the body answers 408 before this.
        self._allow(BODY_SECONDS + HEAD_SECONDS)
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._allow(None)
        super().on_message_complete()

    def _allow(self, seconds: float | None) -> None:
        if self._cut_off:
            self._cut_off.cancel()
        self._cut_off = self.loop.call_later(seconds, self.transport.close) if seconds else None


class HttpServer(threading.Thread):
    """Binds at once, so that a taken port is reported and early requests wait in the backlog."""

    def __init__(self, app: FastAPI, address: str, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(name=f"http {address}", daemon=True)
        host, port = split_address(address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._socket = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            raise SettingsError(f"cannot listen on {address}: {error.strerror}") from None
        # Accepted sockets inherit it; without it each reply waits for a delayed ACK.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme = "https" if tls else "http"
        self.url = f"{scheme}://{address.rpartition(':')[0]}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            http=_BoundedProtocol,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            timeout_graceful_shutdown=15,
        )
        config.load()
        config.ssl = tls
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        self._server.run([self._socket])

    def stop(self) -> None:
        """Finish the requests in flight."""
        self._server.should_exit = True
        if self.is_alive():
            self.join()
        self._socket.close()
