"""`sidecar serve` as a process of its own."""

import json
import os
import re
import signal
import socket
import sys
from pathlib import Path

import httpx

from tests.support.services.server import HOST, Server

ROOT = Path(__file__).parents[2]


def get(url):
    # There is no TLS here, and loading the certificates costs more than the request.
    return httpx.get(url, timeout=60, verify=False)


class Replica(Server):
    """`settings` are as in the settings file. Entering starts it without waiting for it."""

    def __init__(self, roles, settings):
        super().__init__()
        self.url = f"http://{self.address}"
        self.roles = roles
        variables = {
            f"SIDECAR_{name.upper()}": value if isinstance(value, str) else json.dumps(value)
            for name, value in settings.items()
        }
        inherited = {name: v for name, v in os.environ.items() if not name.startswith("SIDECAR_")}
        own = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
        self.account = {"env": inherited | variables | own}

    def prepare(self):
        pass

    def command(self):
        roles = [f"--role={role}" for role in self.roles]
        return [sys.executable, "-m", "sidecar", "serve", f"--listen={self.address}", *roles]

    def start(self):
        if not self.running():
            self.process = self._spawn(self.command())

    def wait_until_ready(self):
        super().start()
        return self

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def answers(self):
        try:
            return self.listens() and get(f"{self.url}/readyz").is_success
        except httpx.TransportError:
            return False

    def terminate(self):
        """Send SIGTERM, and give the exit status."""
        self._end(signal.SIGTERM)
        return self.process.returncode

    def close(self):
        self.kill()
        super().close()

    def megabytes(self):
        """Resident memory."""
        metrics = get(f"{self.url}/metrics").text
        return float(re.search(r"^\w*resident_memory_bytes (\S+)", metrics, re.M)[1]) / 1e6
