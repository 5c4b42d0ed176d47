"""The service with a model server, in a process where torch and transformers do not exist."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.support.model_server import in_turn
from tests.support.replayable import play_the_app, replayable_record
from tests.support.services.server import free_port
from tests.support.waiting import eventually

# A None in sys.modules makes an import fail, as it does when the package is not installed.
SERVE = """
import sys
sys.modules.update(torch=None, transformers=None)
from sidecar.cli.main import main
main()
"""


@pytest.fixture
def sidecar(model_server, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    arguments = ["serve", "--listen", address, "--database", f"sqlite:///{tmp_path}/base.db"]
    settings = {
        "SIDECAR_BACKENDS": json.dumps([model_server.backend()]),
        "SIDECAR_RESAMPLE__WHEN": "always",
    }
    process = subprocess.Popen([sys.executable, "-c", SERVE, *arguments], env=os.environ | settings)
    transport = httpx.HTTPTransport(retries=8)
    with httpx.Client(base_url=f"http://{address}", transport=transport, timeout=30) as client:
        yield client, process
    process.kill()
    process.wait()


def test_all_scoring_works_and_a_hanging_server_holds_nothing_up(sidecar, model_server):
    client, process = sidecar
    server = play_the_app(model_server)
    server.scripts["sample"] = in_turn("A tall blue flower.", "Some kind of blue, tall flower.")
    client.post("/v1/answers", json=replayable_record()).raise_for_status()
    eventually(lambda: client.get("/v1/answers/a1").json()["status"] == "scored", timeout=60)
    answer = client.get("/v1/answers/a1").json()
    assert answer["unavailable"].keys() == {"marginal_entropy", "call_confidence", "p_correct"}
    assert answer["scores"]["semantic_entropy"] == 0
    assert client.get("/v1/evidence/a1").json()["judge"] == "gpt-4o-mini"

    server.before = server.hang
    client.post("/v1/answers", json=replayable_record("a2")).raise_for_status()
    eventually(lambda: server.in_flight)
    assert client.post("/v1/answers", json=replayable_record("a3")).is_success
    assert client.get("/readyz").is_success
    process.terminate()
    assert process.wait(timeout=15) == 0
