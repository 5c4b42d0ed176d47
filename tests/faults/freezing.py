"""Freezes a server that a test started. Its sockets stay open and acknowledge every packet."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def frozen(server):
    parent = server.process.pid
    os.kill(parent, signal.SIGSTOP)  # First, so that it starts no more children.
    family = [parent]
    try:
        family += _children(parent)
        _signal(family, signal.SIGSTOP)
        yield
    finally:
        _signal(family, signal.SIGCONT)


def _children(parent):
    return [int(pid) for pid, its_parent in _parents() if int(its_parent) == parent]


def _parents():
    """Pairs of a process and its parent. A minimal container has no `ps`, and macOS no /proc."""
    if not Path("/proc/self").exists():
        table = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid="], text=True)
        yield from map(str.split, table.splitlines())
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            yield stat.parent.name, stat.read_text().rpartition(")")[2].split()[1]


def _signal(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
