"""Runs a background task in a thread, through failures, until told to stop."""

import logging
import threading
from collections.abc import Callable

from sidecar.domain.errors import UnavailableError

log = logging.getLogger(__name__)

_LONGEST_BACKOFF = 5.0


class Loop(threading.Thread):
    """`step` says whether more work is waiting; when none is, the loop rests `pause` seconds."""

    def __init__(
        self,
        name: str,
        step: Callable[[], bool | None],
        stop: threading.Event,
        *,
        pause: float = 0.5,
        close: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(name=name, daemon=True)
        self._step, self._stopping, self._pause, self._close = step, stop, pause, close
        self.problem: str | None = "starting"  # Why the last step failed.

    def run(self) -> None:
        backoff = self._pause
        while not self._stopping.is_set():
            try:
                busy = self._step()
            except Exception as error:
                self._report(error)
                self._stopping.wait(backoff)
                backoff = min(backoff * 2, _LONGEST_BACKOFF)
                continue
            if self.problem not in (None, "starting"):
                log.info("%s works again", self.name)
            self.problem, backoff = None, self._pause
            if not busy:
                self._stopping.wait(self._pause)
        if self._close:
            self._close()

    def _report(self, error: Exception) -> None:
        """A long outage is logged once, not at every try."""
        foreseen = isinstance(error, UnavailableError)
        problem = str(error) if foreseen else f"{type(error).__name__}: see the log"
        if problem != self.problem:
            log.error("%s will try again: %s", self.name, problem, exc_info=not foreseen)
        self.problem = problem
