"""Unpack Debian packages into the cache. Nothing is installed and no service starts."""

import os
import shlex
import shutil
import sysconfig
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.support.services.cache import UnavailableError, cached, fetch


def unpacked_program(package, pattern, adjust=None):
    """A launcher for the program that matches `pattern` among the package's files."""
    root = cached(package, lambda folder: _unpack(package, folder, adjust))
    program = next(root.glob(pattern), None)
    if program is None:
        raise UnavailableError(f"the package {package} has no {pattern}")
    launcher = root / f"run-{program.name}"
    if not launcher.exists():
        _write_launcher(launcher, program, root)
    return launcher


def _unpack(package, root, adjust):
    """Unpack the package, and those of its dependencies that the machine lacks."""
    if not shutil.which("apt-get"):
        raise UnavailableError("there is no apt-get to fetch it with")
    with tempfile.TemporaryDirectory() as scratch:
        for archive in _download(package, Path(scratch)):
            fetch("dpkg-deb", "--extract", archive, root)
    _redirect_links(root)
    if adjust:
        adjust(root)
    root.chmod(0o755)


def _download(package, scratch):
    # Lists of our own need no root, and the machine's may be missing or stale.
    for name in ("lists", "archives"):
        (scratch / name / "partial").mkdir(parents=True)
    apt = [
        "apt-get",
        "--quiet",
        f"--option=Dir::State::Lists={scratch / 'lists'}",
        f"--option=Dir::Cache={scratch}",
        "--option=Debug::NoLocking=true",
        "--option=Acquire::Retries=3",
    ]
    # One broken third-party source fails the update, though the other lists have come.
    with suppress(UnavailableError):
        fetch(*apt, "update")
    only_download = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
    fetch(*apt, "install", *only_download, package)
    return sorted(scratch.glob("archives/*.deb"))


def _redirect_links(root):
    """Point absolute links, such as Java's into /etc, at the unpacked copies."""
    for link in [path for path in root.rglob("*") if path.is_symlink()]:
        target = link.readlink()
        if target.is_absolute() and os.path.lexists(inside := root / target.relative_to("/")):
            link.unlink()
            link.symlink_to(inside)


def _write_launcher(launcher, program, root):
    system = sysconfig.get_config_var("MULTIARCH")
    folders = [f"usr/lib/{system}", f"lib/{system}", f"usr/lib/{system}/pulseaudio"]
    variables = {"LD_LIBRARY_PATH": os.pathsep.join(str(root / folder) for folder in folders)}
    # On a machine with no fonts of its own, Chromium would draw no text.
    if (root / "etc/fonts/fonts.conf").exists():
        variables |= {"FONTCONFIG_PATH": root / "etc/fonts", "XDG_DATA_HOME": root / "usr/share"}
    exports = [f"export {name}={shlex.quote(str(value))}" for name, value in variables.items()]
    lines = ["#!/bin/sh", *exports, f'exec {shlex.quote(str(program))} "$@"']
    launcher.write_text("\n".join(lines) + "\n")
    launcher.chmod(0o755)
