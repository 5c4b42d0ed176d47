"""Worker processes on one PostgreSQL database, of which one is killed in the middle of its jobs."""

import json
import os
import subprocess
import sys

import httpx
import pytest

from tests.support.receiver import Receiver
from tests.support.replayable import play_the_app, replayable_record, server_settings
from tests.support.waiting import eventually

WORKER = [sys.executable, "-c", "from sidecar.cli.main import main; main()", "serve"]


@pytest.fixture
def settings(model_server):
    return server_settings(
        play_the_app(model_server), when="always", judge="rules", paraphrases=3, batch=2, lease="3s"
    )


@pytest.fixture
def start_worker(postgres_url, settings, tmp_path, cleanup):
    variables = {f"SIDECAR_{name.upper()}": json.dumps(value) for name, value in settings.items()}

    def start():
        command = [*WORKER, "--role", "worker", "--database", postgres_url]
        process = subprocess.Popen(command, cwd=tmp_path, env=os.environ | variables)
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        return process

    return start


def test_another_worker_finishes_the_jobs_of_a_killed_one_and_each_is_announced_once(
    serve, postgres_url, settings, start_worker, model_server, cleanup
):
    hook = cleanup.enter_context(Receiver())
    service = serve(
        database=postgres_url, roles=["ingest", "api"], notify={"webhook_url": hook.url}, **settings
    )
    client = cleanup.enter_context(httpx.Client(base_url=service.url, timeout=60))
    records = [replayable_record(f"a{number}", top=0.6) for number in range(4)]
    client.post("/v1/answers", json=records).raise_for_status()

    def scored():
        answers = client.get("/v1/answers").json()["answers"]
        return [answer for answer in answers if answer["status"] == "scored"]

    model_server.before = model_server.hang
    doomed = start_worker()
    eventually(lambda: model_server.in_flight, timeout=90)
    model_server.before = lambda body: None
    start_worker()
    eventually(lambda: len(scored()) >= 2, timeout=90)
    assert len(scored()) == 2  # A worker that lives keeps its leases, however long it waits.

    doomed.kill()
    eventually(lambda: len(scored()) == 4, timeout=60)
    assert {answer["scores"]["ensemble_certainty"] for answer in scored()} == {1}
    assert len(model_server.asked("sample")) == 4
    eventually(lambda: len(hook.texts) >= 4)
    assert len(set(hook.texts)) == len(hook.texts) == 4
