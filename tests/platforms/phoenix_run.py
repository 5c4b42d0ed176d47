"""Import and write-back against a real Phoenix: `make test-platforms`.

The file's name keeps it out of `make test`, since Phoenix is a large download.
"""

import json
import subprocess
import sys
import time

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.written_scores import NAMES
from tests.notify.test_write_back import refund
from tests.support.captures import AGENT_CAPTURES, CAPTURES
from tests.support.containers import output_of
from tests.support.databases import on_sqlite
from tests.support.otlp import as_protobuf
from tests.support.platforms import run_import
from tests.support.records import iris_record
from tests.support.running import all_rows, total
from tests.support.sending import stored
from tests.support.services.phoenix import Phoenix, platform_python
from tests.support.waiting import eventually

pytestmark = on_sqlite

# Phoenix takes no logs, and no JSON.
SENDABLE = [
    each
    for each in CAPTURES + AGENT_CAPTURES
    if {(body.signal, body.encoding) for body in each.bodies} == {("traces", "protobuf")}
]
SAVE_FRAMES = """
import sys
from phoenix.client import Client
url, key, project, folder = sys.argv[1:]
spans = Client(base_url=url, api_key=key).spans
frame = spans.get_spans_dataframe(project_identifier=project, timeout=120)
frame.to_json(f"{folder}/spans.jsonl", orient="records", lines=True, date_format="iso")
frame.to_parquet(f"{folder}/spans.parquet")
"""


@pytest.fixture(scope="module")
def phoenix(start_for_module):
    return start_for_module(Phoenix())


@pytest.fixture
def load(phoenix, database_url, monkeypatch):
    monkeypatch.setenv("PHOENIX_COLLECTOR_ENDPOINT", f"{phoenix.url}/v1/traces")
    monkeypatch.setenv("PHOENIX_API_KEY", phoenix.key)
    shared = ["--from", "phoenix", "--since", "2026-01-01", "--database", database_url]
    return lambda project, *more: run_import(*shared, "--project", project, *more)


def export(phoenix, project, bodies):
    """Returns once Phoenix has stored them, which it does in order."""
    last = refund().spans[-1] | {"spanId": f"{time.time_ns():016x}", "attributes": []}
    headers = {"Content-Type": "application/x-protobuf", "x-project-name": project}
    for body in [*bodies, as_protobuf([last])]:
        phoenix.api.post("/v1/traces", content=body, headers=headers).raise_for_status()
    asked = f"/v1/projects/{project}/spans?span_id={last['spanId']}"
    eventually(lambda: last["spanId"] in phoenix.api.get(asked).text, 120, interval=0.5)


def unique_refund(*reply):
    """Phoenix takes span ids to be unique over all traces."""
    trace, prefix = refund(*reply), f"{time.time_ns():016x}"[-14:]
    for span in trace.spans:
        for key in ("spanId", "parentSpanId"):
            span[key] = span[key] and prefix + span[key][-2:]
    return trace


def annotations(phoenix, project, kind, target):
    reply = phoenix.api.get(f"/v1/projects/{project}/{kind}_annotations?{kind}_ids={target}")
    return reply.raise_for_status().json()["data"]


def test_captures_give_the_same_answers_through_phoenix_as_directly(phoenix, load, api, context):
    def essence(answer):
        kept = {key: answer[key] for key in ("id", "question", "answer", "model", "session_id")}
        return kept | {"tools": answer["tools"]}

    export(phoenix, "captures", [body.data for each in SENDABLE for body in each.bodies])
    files = [str(path) for each in SENDABLE for path in each.files]
    scored = CliRunner().invoke(app, ["score", "--json", *files]).stdout.splitlines()

    status, said = load("captures")
    before = all_rows(context)
    load("captures")

    assert (status, all_rows(context) == before, len(SENDABLE) > 100) == (0, True, True), said
    direct, imported = map(essence, map(json.loads, scored)), list(map(essence, stored(api)))
    assert ([each for each in direct if each not in imported], len(imported)) == ([], len(scored))


def test_the_data_frames_of_phoenixs_client_read_as_its_api_does(phoenix, load, api, tmp_path):
    project = "frames"
    export(phoenix, project, [as_protobuf(unique_refund().spans)])
    load(project)
    output_of(platform_python(), "-c", SAVE_FRAMES, phoenix.url, phoenix.key, project, tmp_path)
    [answer] = stored(api)
    for name in ("spans.jsonl", "spans.parquet"):
        url = f"sqlite:///{tmp_path}/{name}.db"
        status, said = run_import(tmp_path / name, "--database", url)
        assert (status, answer["id"] in said, "ignored_failure" in said) == (0, True, True), said


def test_peoples_annotations_become_labels_and_ours_never_do(phoenix, load, serve, api, context):
    first, second = unique_refund(), unique_refund()
    export(phoenix, "labels", [as_protobuf(first.spans + second.spans)])
    note = {"name": "correctness", "annotator_kind": "HUMAN", "result": {"label": "incorrect"}}
    for kind, target in (("span", first.spans[-1]["spanId"]), ("trace", second.id)):
        body = {"data": [note | {f"{kind}_id": target}]}
        phoenix.api.post(f"/v1/{kind}_annotations?sync=true", json=body).raise_for_status()
    database = context.settings.database.get_secret_value()
    to_phoenix = {"url": phoenix.url, "api_key": phoenix.key}
    service = serve(database=database, write_back={"to": "phoenix"}, phoenix=to_phoenix)
    eventually(lambda: all_rows(context)["outbox_channels"])

    status, said = load("labels", "--write-back")

    assert (status, [answer["label"] for answer in stored(api)]) == (0, [False, False]), said
    eventually(lambda: total(service.context, "sidecar_written_back_total") == 2)
    assert len(annotations(phoenix, "labels", "span", first.reply["spanId"])) == 3
    before = all_rows(context)
    load("labels", "--label", "sidecar.flagged", "--signal", "sidecar.doubt")
    after = all_rows(context)
    assert (after["feedback"], after["sent_signals"]) == (before["feedback"], [])


def test_annotations_wait_for_their_span_and_are_updated_in_place(phoenix, serve, database_url):
    service = serve(
        database=database_url,
        write_back={"to": "phoenix"},
        phoenix={"url": phoenix.url, "api_key": phoenix.key},
    )
    there, late = unique_refund("Order 7 is refunded.", "refunded"), unique_refund()
    export(phoenix, "live", [as_protobuf(there.spans)])

    def results(trace, kind="span"):
        found = annotations(
            phoenix, "live", kind, trace.id if kind == "trace" else trace.reply["spanId"]
        )
        assert sorted(each["name"] for each in found) == sorted(NAMES)
        return {each["name"]: each["result"] for each in found}

    httpx.post(f"{service.url}/v1/traces", content=as_protobuf(late.spans + there.spans))
    first = eventually(lambda: results(there))
    export(phoenix, "live", [as_protobuf(late.spans)])
    assert eventually(lambda: results(late), 90)["sidecar.flagged"]["label"] == "flagged"

    objection = iris_record(question="No, that is wrong.", session_id=f"s-{there.id}", tools=[])
    httpx.post(f"{service.url}/v1/answers", json=objection | {"trace_id": there.id})
    eventually(lambda: results(there)["sidecar.doubt"]["score"] > first["sidecar.doubt"]["score"])
    assert eventually(lambda: results(there, "trace"))


def test_a_wrong_key_and_a_wrong_project_are_named(load, monkeypatch):
    assert "the project 'absent'" in load("absent")[1]
    assert "No traces found" in load("default")[1]
    monkeypatch.setenv("PHOENIX_API_KEY", "wrong")
    assert "401 Unauthorized; check [phoenix] api_key" in load("default")[1]


@pytest.mark.usefixtures("load")
def test_follow_stores_what_comes_and_ends_on_sigterm(phoenix, database_url, api):
    export(phoenix, "followed", [as_protobuf(unique_refund().spans)])
    command = [sys.executable, "-m", "sidecar", "import", "--from", "phoenix", "--follow"]
    command += ["--every", "1", "--project", "followed", "--database", database_url]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("following" in line for line in process.stderr)
            export(phoenix, "followed", [as_protobuf(unique_refund().spans)])
            eventually(lambda: len(stored(api)) == 2, 60)
        finally:
            process.terminate()
    assert process.returncode == 0
