"""Shows on standard error how far a long command has come."""

import os
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import Progress

from sidecar.cli.terminal import tell

# Less than this is read before a bar could be seen.
_LARGE = 2 * 2**20
_SECONDS_BETWEEN_LINES = 10


class ProgressBar:
    """A bar on a terminal, and an occasional line in a log."""

    def __init__(self) -> None:
        self._bar = Progress(
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            speed_estimate_period=600,
        )
        self._task, self._stage = self._bar.add_task(""), ""
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.hide()

    def __call__(self, stage: str, done: int, total: int | None, brief: bool = False) -> None:
        """Work that may be `brief` gets no bar, and no line when its stage begins."""
        if is_new := stage != self._stage:
            self._stage = stage
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(stage, total=total)
        self._bar.update(self._task, completed=done)
        if sys.stderr.isatty():
            if not brief:
                self._bar.start()
        elif (is_new and not brief) or time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            tell(f"{stage}: {done:,}" + (f" of {total:,}" if total else ""))

    def hide(self) -> None:
        """Clear the bar before other output. It comes back with the next step."""
        if self._bar.live.is_started:
            self._bar.stop()


class FileProgress(ProgressBar):
    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__()
        self._size = sum(map(os.path.getsize, paths)) if all(map(os.path.isfile, paths)) else None
        self._bytes_read = 0

    def read(self, size: int) -> None:
        self._bytes_read += size
        self._show("Reading bytes", self._bytes_read, self._size)

    def assembling(self, traces: list[str]) -> Iterable[str]:
        for count, trace in enumerate(traces):
            self._show("Assembling traces", count, len(traces))
            yield trace

    def _show(self, stage: str, done: int, total: int | None) -> None:
        self(stage, done, total, brief=self._bytes_read < _LARGE or not sys.stderr.isatty())
