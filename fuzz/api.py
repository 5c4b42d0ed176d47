"""Runs schemathesis against a sidecar and a PostgreSQL that it starts on loopback."""

import secrets
import subprocess
import sys
from pathlib import Path

import httpx

from fuzz.seeds import LABELS, RECORDS
from sidecar.web.pages import links
from tests.faults.replica import Replica
from tests.support.services.postgres import Postgres

_SETTINGS = Path(__file__).with_name("schemathesis.toml")
_PAGES = ("/", "/queue", "/answers", "/calibration", "/v1/export?format=csv", "/metrics")


def run(examples, folder):
    """Whether nothing was found."""
    token = secrets.token_hex(16)
    with (
        Postgres() as database,
        Replica(["ingest", "worker", "api"], {"database": database.url, "token": token}) as sidecar,
        httpx.Client(
            base_url=sidecar.wait_until_ready().url,
            headers={"Authorization": f"Bearer {token}"},
            timeout=120,
            trust_env=False,
        ) as client,
    ):
        client.post("/v1/answers", json=RECORDS).raise_for_status()
        client.post("/v1/feedback", json=LABELS).raise_for_status()
        command = [
            *(Path(sys.executable).with_name("schemathesis"), "--config-file", _SETTINGS),
            *("run", f"{sidecar.url}/openapi.json", f"--max-examples={examples}"),
            *("--header", f"Authorization: Bearer {token}"),
        ]
        passed = subprocess.run(command, cwd=folder).returncode == 0
        shown = _pages_show(client)
        log = sidecar.log.read_text()
    (folder / "api.log").write_text(log)
    print(f"api: {log.count('Traceback')} tracebacks in {folder / 'api.log'}")
    return passed and shown and "Traceback" not in log


def _pages_show(client):
    """The pages are not in the schema, but must cope with what the fuzzer has stored."""
    stored = client.get("/v1/answers").json()["answers"]
    paths = [*_PAGES, *(links.answer(answer["id"]) for answer in stored)]
    failed = [path for path in paths if not client.get(path).is_success]
    print(f"api: {len(paths)} pages, of which these failed: {failed}")
    return not failed
