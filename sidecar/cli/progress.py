"""Shows on standard error how far a long read has come."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from sidecar.cli.terminal import tell

# Less than this is read before a bar could be seen.
_LARGE = 2 * 2**20
_SECONDS_BETWEEN_LINES = 10


class FileProgress:
    """A bar on a terminal, and an occasional line in a log. Small inputs get neither."""

    def __init__(self, paths: Sequence[Path]) -> None:
        sizes = [os.path.getsize(path) if os.path.isfile(path) else None for path in paths]
        total = None if None in sizes else sum(filter(None, sizes))
        self._bar = Progress(
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task = self._bar.add_task("Reading", total=total)
        self._bytes_read = 0
        self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES

    def read(self, size: int) -> None:
        self._bytes_read += size
        self._advance(size, f"read {self._bytes_read / 1e6:,.0f} MB")

    def assembling(self, traces: list[str]) -> Iterable[str]:
        self._bar.reset(self._task, description="Assembling traces", total=len(traces))
        for count, trace in enumerate(traces):
            self._advance(1, f"assembled {count:,} of {len(traces):,} traces")
            yield trace

    def hide(self) -> None:
        """Clear the bar before other output. It comes back with the next step."""
        if self._bar.live.is_started:
            self._bar.stop()

    def _advance(self, steps: int, line: str) -> None:
        self._bar.advance(self._task, steps)
        if sys.stderr.isatty():
            if self._bytes_read >= _LARGE:
                self._bar.start()
        elif time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            tell(line)


@contextmanager
def file_progress(paths: Sequence[Path]) -> Iterator[FileProgress]:
    progress = FileProgress(paths)
    try:
        yield progress
    finally:
        progress.hide()
