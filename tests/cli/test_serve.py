import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.records import iris_record
from tests.support.services.server import free_port

pytestmark = pytest.mark.slow

SIDECAR = [sys.executable, "-m", "sidecar"]


@pytest.fixture
def launch(tmp_path, cleanup):
    def start(*flags, awaiting="listening"):
        process = subprocess.Popen(
            [*SIDECAR, "serve", *flags], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)
        for line in process.stderr:
            if found := re.search(rf"{awaiting} on (http://\S+)", line):
                return process, found[1]
        raise AssertionError("it ended without listening")

    return start


def run(tmp_path, *arguments):
    return subprocess.run([*SIDECAR, *arguments], cwd=tmp_path, capture_output=True, text=True)


def test_what_was_acknowledged_survives_a_kill_and_sigterm_exits_0(launch, tmp_path):
    process, url = launch("--listen", "127.0.0.1:0")
    answer = httpx.post(f"{url}/v1/answers", json=iris_record(), timeout=60).json()
    process.kill()

    process, url = launch("--listen", "127.0.0.1:0")
    assert httpx.get(f"{url}/v1/answers/a1", timeout=60).json() == answer
    assert (tmp_path / "sidecar.db").exists()
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0


def test_the_metrics_port_needs_no_token_and_shows_no_answers(launch, monkeypatch):
    monkeypatch.setenv("SIDECAR_TOKEN", "s3cret")
    _, url = launch("--role", "worker", "--metrics-listen", "127.0.0.1:0", awaiting="metrics")

    paths = ("/metrics", "/readyz", "/v1/answers")
    assert [httpx.get(url + path, timeout=60).status_code for path in paths] == [200, 200, 404]


def test_a_broker_that_cannot_be_reached_makes_it_unready_but_http_works(launch):
    _, url = launch("--listen", "127.0.0.1:0", "--kafka", f"127.0.0.1:{free_port()}")

    assert httpx.get(f"{url}/readyz", timeout=60).json()["failing"] == ["kafka"]
    assert httpx.post(f"{url}/v1/answers", json=iris_record(), timeout=60).status_code == 200


def test_sigterm_ends_the_wait_for_the_database(launch):
    database = f"postgresql://sidecar@127.0.0.1:{free_port()}/sidecar"
    process, url = launch("--listen", "127.0.0.1:0", "--database", database)

    assert httpx.get(f"{url}/readyz", timeout=60).json()["failing"] == ["database"]
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 0


def test_a_taken_port_is_one_clear_line(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run(tmp_path, "serve", "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    assert result.returncode == 1
    assert re.fullmatch(
        r"error: cannot listen on 127\.0\.0\.1:\d+: Address already.*\n", result.stderr
    )


def test_wrong_usage_exits_2():
    assert CliRunner().invoke(app, ["serve", "--role", "chef"]).exit_code == 2
