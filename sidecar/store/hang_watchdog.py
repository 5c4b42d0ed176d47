"""Gives up on a PostgreSQL server that keeps its connections open but has stopped answering.

TCP's own time-outs miss this, since a frozen server or a proxy still acknowledges every packet.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypeVar

import psycopg
from psycopg.abc import PQGen
from psycopg.conninfo import timeout_from_conninfo

T = TypeVar("T")

# For one reply from a server that answers others, as when a proxy has lost this connection.
LONGEST_REPLY = 120.0

_PROBE_HOLDS_FOR = 1.0
_SILENT = "it does not answer"


class WatchedConnection(psycopg.Connection[Any]):
    """While a reply is awaited, `check` is told for how long, and may raise to end the wait."""

    check: Callable[[float], None] | None = None
    longest_reply = LONGEST_REPLY

    def wait(self, gen: PQGen[T], *args: Any, **options: Any) -> T:
        try:
            return super().wait(self._watched(gen), *args, **options)
        except psycopg.errors.ConnectionTimeout:
            self.close()
            raise

    def _watched(self, gen: PQGen[T]) -> PQGen[T]:
        quiet_since = None
        try:
            wanted = next(gen)
            while True:
                if ready := (yield wanted):
                    quiet_since = None
                else:
                    quiet_since = quiet_since or time.monotonic()
                    self._keep_waiting(time.monotonic() - quiet_since)
                wanted = gen.send(ready)
        except StopIteration as end:
            result: T = end.value
            return result

    def _keep_waiting(self, waited: float) -> None:
        if waited > self.longest_reply:
            raise psycopg.errors.ConnectionTimeout(f"no reply in {self.longest_reply:g} s")
        if self.check:
            self.check(waited)


class HangWatchdog:
    """Tells a slow statement from a silent server, by asking on a new connection.

    Once the server is known to be silent, callers fail at once, while one at a time asks again.
    Else requests would pile up behind those that wait, each with its body in memory.
    """

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters
        self._probing = threading.Lock()
        self._probed_at = -math.inf
        self._silent = False

    @property
    def _patience(self) -> float:
        return timeout_from_conninfo(self._parameters)

    def connect(self) -> WatchedConnection:
        self.require_answer()
        try:
            connection = WatchedConnection.connect(**self._parameters)
        except psycopg.errors.ConnectionTimeout:
            self._silent, self._probed_at = True, time.monotonic()
            raise
        connection.check = self._check
        return connection

    def require_answer(self) -> None:
        if self._silent:
            self._probe(_PROBE_HOLDS_FOR)
        if self._silent:
            raise psycopg.errors.ConnectionTimeout(_SILENT)

    def _check(self, waited: float) -> None:
        if waited > self._patience:
            self._probe(self._patience)
        if self._silent:
            raise psycopg.errors.ConnectionTimeout(_SILENT)

    def _probe(self, holds_for: float) -> None:
        if time.monotonic() - self._probed_at > holds_for and self._probing.acquire(blocking=False):
            try:
                self._silent = self._is_silent()
                self._probed_at = time.monotonic()
            finally:
                self._probing.release()

    def _is_silent(self) -> bool:
        try:
            with closing(WatchedConnection.connect(**self._parameters)) as connection:
                # A pooler lets clients in without the server.
                connection.longest_reply = self._patience
                connection.execute("SELECT 1")
        except psycopg.Error as error:
            # A refusal, such as for too many clients, is an answer.
            return isinstance(error, psycopg.errors.ConnectionTimeout)
        return False
