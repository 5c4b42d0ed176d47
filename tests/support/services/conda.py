"""Programs that Debian lacks, or has too old: fetched from conda-forge into the cache."""

import os
import shutil
from dataclasses import dataclass

from tests.support.services.cache import UnavailableError, cached, fetch
from tests.support.services.programs import Program


@dataclass(frozen=True)
class CondaProgram(Program):
    """`package` is a conda specification, and `packaged_as` a path in its environment."""

    def _unpacked(self):
        try:
            return cached(f"conda-{self.names[0]}", self._install) / "env" / self.packaged_as
        except UnavailableError as error:
            raise UnavailableError(
                f"Install {self.names[0]} or micromamba, or set {self.variable} to the program's "
                f"path. It could not be fetched: {error}"
            ) from error

    def _install(self, folder):
        if not shutil.which("micromamba"):
            raise UnavailableError("there is no micromamba to fetch it with")
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        # One root for all, so that the channel's index is read once.
        environment = os.environ | {"MAMBA_ROOT_PREFIX": str(folder.parent / "conda")}
        command = ["micromamba", "create", *options, "--prefix", folder / "env", self.package]
        fetch(*command, env=environment)


HELM = CondaProgram("SIDECAR_TEST_HELM", ("helm",), "kubernetes-helm>=3.14", "bin/helm")
COMPOSE = CondaProgram(
    "SIDECAR_TEST_COMPOSE", ("docker-compose",), "docker-compose>=2.24", "bin/docker-compose"
)
ACTIONLINT = CondaProgram(
    "SIDECAR_TEST_ACTIONLINT", ("actionlint",), "actionlint", "bin/actionlint"
)
