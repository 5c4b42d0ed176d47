"""Runs a background task in a thread, through failures, until told to stop."""

import logging
import threading
import time
from collections.abc import Callable

from sidecar.domain.errors import UnavailableError

log = logging.getLogger(__name__)

# Every wait for the database, Kafka or a webhook gives up well before this.
STUCK_AFTER = 600.0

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
        longest_wait: float = 0,
    ) -> None:
        """`longest_wait` is how long a step may rightly take, when that is more than a moment."""
        super().__init__(name=name, daemon=True)
        self._step, self._stopping, self._pause, self._close = step, stop, pause, close
        self._stuck_after = STUCK_AFTER + longest_wait
        self._step_began: float | None = None
        self.problem: str | None = "starting"  # Why the last step failed.

    @property
    def broken(self) -> bool:
        """Whether it has died or is stuck, which only a restart mends."""
        began = self._step_began
        if began is None or self._stopping.is_set():
            return False
        return not self.is_alive() or time.monotonic() - began > self._stuck_after

    @property
    def works(self) -> bool:
        return not (self.problem or self.broken)

    def run(self) -> None:
        try:
            self._repeat()
        except BaseException:
            log.critical("%s has died; restart this process", self.name, exc_info=True)
        try:
            if self._close:
                self._close()
        except Exception as error:
            # Kafka's clients fail to close while the broker is down. Their work is done again.
            log.warning("%s did not close in order: %s", self.name, type(error).__name__)

    def _repeat(self) -> None:
        backoff = self._pause
        while not self._stopping.is_set():
            self._step_began = time.monotonic()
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

    def _report(self, error: Exception) -> None:
        """A long outage is logged once, not at every try."""
        foreseen = isinstance(error, UnavailableError)
        problem = str(error) if foreseen else f"{type(error).__name__}: see the log"
        if problem != self.problem:
            log.error("%s will try again: %s", self.name, problem, exc_info=not foreseen)
        self.problem = problem
