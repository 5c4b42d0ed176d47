"""Runs what a container would run as a plain process, since the tests have no Docker engine."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx

from tests.support.services.server import HOST, Server, free_port

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
GRPC = 4317  # It opens before the other ports.


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


class Container(Server):
    """Has only its own variables. `places` maps its paths and addresses to this machine's.

    It listens on loopback, on a free port in place of each that it asks for.
    """

    def __init__(self, arguments, variables, places=(), programs=BIN):
        super().__init__()
        texts = " ".join([*arguments, *map("=".join, variables.items())])
        asked = re.findall(r"(?i)listen[= ]\S+:(\d+)", texts)
        self.ports = {int(port): free_port() for port in asked}
        self.places = {str(inside): str(outside) for inside, outside in dict(places).items()}
        for inside, outside in self.ports.items():
            self.places |= {f"{host}:{inside}": f"{HOST}:{outside}" for host in ("0.0.0.0", HOST)}
        self.arguments, self.variables = arguments, variables
        self.path = f"{programs}{os.pathsep}{os.environ['PATH']}"

    def here(self, text):
        names = "|".join(map(re.escape, sorted(self.places, key=len, reverse=True)))
        return re.sub(names, lambda found: self.places[found[0]], text) if names else text

    def prepare(self):
        pass

    def command(self, arguments=None):
        variables = [f"{name}={self.here(value)}" for name, value in self.variables.items()]
        arguments = map(self.here, arguments or self.arguments)
        return ["env", "-i", f"PATH={self.path}", *variables, *arguments]

    def run_to_its_end(self):
        return output_of(*self.command())

    def url(self, port):
        return f"http://{HOST}:{self.ports[port]}"

    def request(self, method, port, path, token=None, host=None, **options):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        headers |= {"Host": f"{host}:{port}"} if host else {}
        url = self.url(port) + path
        return httpx.request(method, url, headers=headers, timeout=30, trust_env=False, **options)

    def answers(self):
        try:
            return all(self.request("GET", port, "/healthz") for port in self.ports.keys() - {GRPC})
        except httpx.TransportError:
            return False
