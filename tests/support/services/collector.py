"""An OpenTelemetry Collector, built once from its Go modules."""

import hashlib
import json
import os
import re
import shutil
import socket
from pathlib import Path

import yaml

from tests.support.services.cache import UnavailableError, cached, fetch
from tests.support.services.server import HOST, Server, free_port

FOLDER = Path(__file__).parents[3] / "deploy/collector"
MANIFEST = FOLDER / "builder.yaml"
DISTRIBUTION = yaml.safe_load(MANIFEST.read_text())["dist"]


def program():
    if chosen := os.environ.get("SIDECAR_TEST_COLLECTOR"):
        return Path(chosen).absolute()
    digest = hashlib.sha256(MANIFEST.read_bytes()).hexdigest()[:12]
    return cached(f"collector-{digest}", _build) / DISTRIBUTION["name"]


def _build(folder):
    if not shutil.which("go"):
        raise UnavailableError("Install Go, or set SIDECAR_TEST_COLLECTOR to a Collector's path.")
    builder = f"go.opentelemetry.io/collector/cmd/builder@v{DISTRIBUTION['version']}"
    environment = os.environ | {"CGO_ENABLED": "0"}
    # The builder's own `go mod tidy` would also fetch what only the components' tests import.
    sources_only = ["--config", MANIFEST, "--skip-get-modules", "--skip-compilation"]
    fetch("go", "-C", folder, "run", builder, *sources_only, env=environment)
    # With those options it writes no go.mod.
    modules = [line.replace(" ", "@") for line in re.findall(r"gomod: (.+)", MANIFEST.read_text())]
    core = f"go.opentelemetry.io/collector/otelcol@v{DISTRIBUTION['version']}"
    fetch("go", "-C", folder, "mod", "init", DISTRIBUTION["name"])
    fetch("go", "-C", folder, "mod", "edit", *(f"-require={each}" for each in (core, *modules)))
    # Unoptimised, it compiles sooner, and the tests send it little.
    quick = ["-trimpath", "-gcflags", "all=-N -l -dwarf=false", "-ldflags", "-s -w"]
    build = ["build", "-mod=mod", *quick, "-o", DISTRIBUTION["name"]]
    fetch("go", "-C", folder, *build, env=environment)


class Collector(Server):
    """Runs the shipped configuration as it is, through the variables that it reads.

    `changes` are merged into it.
    """

    def __init__(self, changes=None, **variables):
        super().__init__()
        self.changes = changes
        self.url = f"http://{self.address}"
        self.grpc_address = f"{HOST}:{free_port()}"
        self.variables = variables | {
            "OTLP_HTTP_LISTEN": self.address,
            "OTLP_GRPC_LISTEN": self.grpc_address,
        }

    def prepare(self):
        self.program = program()

    def command(self):
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        # Its own metrics would take port 8888, which may be in use.
        quiet = "--set=service.telemetry.metrics.level=none"
        configs = ["--config", FOLDER / "config.yaml"]
        configs += ["--config", f"yaml:{json.dumps(self.changes)}"] if self.changes else []
        return ["env", *variables, self.program, *configs, quiet]

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
