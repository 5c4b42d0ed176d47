"""Find a program: where a variable says, else on the machine, else in Debian's packages."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.support.services.cache import UnavailableError
from tests.support.services.debian import unpacked_program


@dataclass(frozen=True)
class Program:
    variable: str
    names: tuple[str, ...]
    package: str
    packaged_as: str
    """Where the Debian package keeps the program: a glob from the root."""
    suits: Callable[[Path], bool] = Path.is_file
    adjust: Callable[[Path], None] | None = None
    """Makes the unpacked package, given its root, work from there."""

    def find(self):
        return self._chosen() or self._installed() or self._unpacked()

    def _chosen(self):
        chosen = os.environ.get(self.variable)
        if not chosen:
            return None
        if found := shutil.which(chosen):
            return Path(found).absolute()
        raise ValueError(f"{self.variable} is {chosen!r}, which is not a program")

    def _installed(self):
        on_path = [Path(found) for name in self.names if (found := shutil.which(name))]
        off_path = sorted(Path("/").glob(self.packaged_as), reverse=True)
        return next(filter(self.suits, on_path + off_path), None)

    def _unpacked(self):
        try:
            program = unpacked_program(self.package, self.packaged_as, self.adjust)
            if not self.suits(program):
                raise UnavailableError(f"the package {self.package} is too old")
        except UnavailableError as error:
            raise UnavailableError(
                f"Install {self.names[0]} (on Debian, the package {self.package}) or set "
                f"{self.variable} to its path. It could not be fetched: {error}"
            ) from error
        return program


CHROMIUM = Program(
    "SIDECAR_TEST_CHROMIUM",
    (
        "chromium",
        "chromium-browser",
        "google-chrome",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    ),
    "chromium",
    "usr/lib/chromium/chromium",
)
PROMTOOL = Program("SIDECAR_TEST_PROMTOOL", ("promtool",), "prometheus", "usr/bin/promtool")
