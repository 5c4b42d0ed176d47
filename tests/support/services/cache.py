"""Downloads kept outside the checkout, so that every clone shares them."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path


class UnavailableError(Exception):
    """A program is not on this machine and could not be fetched."""


def cache_folder():
    if chosen := os.environ.get("SIDECAR_TEST_CACHE"):
        return Path(chosen).expanduser().absolute()
    # PostgreSQL refuses to run as root, and other users cannot read root's home.
    if os.geteuid() == 0:
        return Path("/var/cache/sidecar-tests")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sidecar-tests"


def cached(name, fill):
    """The cache's folder `name`, made by `fill(folder)` unless an earlier run finished it."""
    folder = cache_folder() / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with (folder.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / ".complete").touch()
    return folder


def fetch(*command, env=None):
    """Run one step of a download."""
    result = subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env, check=False
    )
    if result.returncode:
        output = (result.stdout + result.stderr).strip()[-1000:]
        raise UnavailableError(f"{Path(command[0]).name} failed: {output}")
