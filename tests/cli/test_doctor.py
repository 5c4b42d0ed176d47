"""`sidecar doctor` names what is missing with its fix, and changes nothing."""

import json
import re
import socket

import pytest
from kafka import KafkaProducer
from sqlalchemy import inspect, text
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.scores import SCORE_NAMES
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.store.database import Database
from tests.support.captures import CAPTURES, Capture
from tests.support.otlp import Trace, as_json, classifier_trace
from tests.support.refunds import refund
from tests.support.running import all_rows
from tests.support.services.kafka import unique_name


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def closed_port():
    """Bound and never listening, so that it stays ours and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def doctor(*arguments, stdin=None):
    return CliRunner().invoke(app, ["doctor", *map(str, arguments)], stdin, catch_exceptions=False)


def finding(result, name):
    """A finding's state, and its text with the fixes under it."""
    found = re.search(rf"^  (\w+) +{re.escape(name)} +(.*(?:\n {{5}}.*)*)", result.stdout, re.M)
    assert found, result.stdout
    return found.groups()


def backend_config(tmp_path, url, resample=""):
    path = tmp_path / "sidecar.toml"
    backend = f'kind = "openai"\nbase_url = "{url}"\nmodel = "m"\nretries = 0'
    path.write_text(f'[[backends]]\n{backend}\n[resample]\njudge = "rules"\n{resample}')
    return path


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_every_score_that_a_capture_lacks_has_a_fix(capture, tmp_path):
    result = doctor(*capture.files)

    assert result.exit_code == 0
    for score in SCORE_NAMES:
        state, said = finding(result, score)
        assert state in ("ok", "note") or "\n" in said
    has_logprobs = all(answer["has_logprobs"] for answer in capture.expected)
    assert (finding(result, "predictive_entropy")[0] == "ok") == has_logprobs
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "score", "fix"),
    [
        ("otel-genai-openai/classifier", "predictive_entropy", "sidecar.sdk.record_logprobs("),
        ("vercel-ai-7/classifier", "predictive_entropy", "providerMetadata: true"),
        ("openinference-openai/truncated", "predictive_entropy", "VALUE_LENGTH_LIMIT"),
        ("traceloop-openai/content_off", "tool_entropy", "TRACELOOP_TRACE_CONTENT=true"),
        ("traceloop-openai-legacy/long_history", "question, answer", "ATTRIBUTE_COUNT_LIMIT"),
        ("openinference-langchain/rag_vectorstore", "tools", "record_retrieval(scores)"),
        ("otel-openai-v2-latest/classifier", "ensemble_certainty", "instrumentation-genai-openai"),
        ("langfuse/classifier", "semantic_entropy", "[[backends]]"),
    ],
)
def test_the_fix_is_the_one_for_that_library(name, score, fix):
    assert fix in finding(doctor(*Capture(name).files), score)[1]


def test_an_agent_with_no_logprobs_is_told_what_works_and_what_would_add_more():
    definitions = [{"type": "function", "function": {"name": "refund", "parameters": {}}}]
    bare = doctor("-", stdin=json.dumps(refund("a")))
    full = doctor("-", stdin=json.dumps(refund("a", session_id="s", tool_definitions=definitions)))

    assert (bare.exit_code, finding(bare, "free signals")[0]) == (0, "ok")
    assert not re.search(r"^  (missing|partly|failed) ", bare.stdout, re.M)
    assert "ignored_failure (1)" in finding(bare, "findings")[1]
    assert "refund: failed" in finding(bare, "tools")[1]
    for name, fix in (("tool definitions", "tool_definitions"), ("session ids", "session_id")):
        assert fix in finding(bare, name)[1]
        assert (finding(bare, name)[0], finding(full, name)[0]) == ("optional", "ok")
    for name in FREE_SIGNALS:
        assert name in finding(bare, "free signals")[1]


def test_a_file_of_similar_runs_has_the_signals_that_compare_them():
    runs = "".join(f"{json.dumps(refund(f'a{n}', failed=False))}\n" for n in range(12))

    working = finding(doctor("-", stdin=runs), "free signals")[1].splitlines()[1]

    assert "call_disagreement" in working


def test_without_the_text_the_free_signals_are_missing():
    result = doctor(*Capture("pydantic-ai/content_off").files)

    assert finding(result, "free signals")[0] == "missing"
    assert "content capture" in finding(result, "free signals")[1]


def test_spans_without_their_logs_ask_for_the_logs():
    files = Capture("otel-openai-v2-logs/classifier").files

    result = doctor(*(path for path in files if path.name.startswith("traces")))

    assert "send OTLP logs" in finding(result, "question, answer")[1]


def test_with_a_backend_resampling_supplies_the_rest(tmp_path, model_server):
    files = Capture("otel-genai-openai/classifier").files

    result = doctor(*files, "--config", backend_config(tmp_path, model_server.url))
    ensemble_off = doctor(
        *files, "--config", backend_config(tmp_path, model_server.url, "paraphrases = 0")
    )

    assert result.exit_code == 0
    assert finding(result, "backends[0]")[0] == "ok"
    for score in ("semantic_entropy", "sta_s", "sta_p", "ensemble_certainty"):
        assert finding(result, score) == ("ok", "0 of 1; resampling can supply 1 more")
    assert "paraphrases = 15" in finding(ensemble_off, "ensemble_certainty")[1]


def test_a_backend_with_no_model_is_tried_with_the_traced_one(tmp_path, model_server):
    config = backend_config(tmp_path, model_server.backend()["base_url"])
    config.write_text(config.read_text().replace('model = "m"\n', ""))
    assert finding(doctor("--config", config), "backends[0]")[0] == "missing"

    result = doctor("-", "--config", config, stdin=json.dumps(refund("a", model="gpt-5")))

    assert finding(result, "backends[0]")[0] == "ok"
    assert {body["model"] for body in model_server.requests} == {"gpt-5"}
    assert model_server.asked("review")


def test_a_backend_that_is_down_fails(tmp_path, closed_port):
    result = doctor("--config", backend_config(tmp_path, f"http://127.0.0.1:{closed_port}/v1"))

    assert (result.exit_code, finding(result, "backends[0]")[0]) == (1, "failed")


def test_traces_with_no_model_call_fail_and_say_what_to_install():
    trace = Trace()
    trace.root({"http.route": "/"})

    result = doctor("-", stdin=as_json(trace.spans))

    assert result.exit_code == 1
    assert "instrument the model's client" in finding(result, "answers")[1]


def test_traces_with_no_root_are_pointed_out():
    result = doctor("-", stdin=as_json(classifier_trace().spans[:-1]))

    assert (result.exit_code, finding(result, "root spans")[0]) == (0, "missing")


def test_a_bad_line_is_named_and_users_text_cannot_drive_the_terminal():
    record = {"question": "Q", "answer": "A", "service": "a\x1b[2Jb"}

    result = doctor("-", "absent.json", stdin=f"{json.dumps(record)}\n{{oops\n")

    assert result.exit_code == 1
    assert all(name in finding(result, "refused")[1] for name in ("line 2", "absent.json"))
    assert "a\ufffd[2Jb, sent as records: 1 answer" in result.stdout


def test_on_a_new_machine_it_creates_no_database(tmp_path):
    result = doctor()

    assert (result.exit_code, finding(result, "file")[0]) == (0, "missing")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.empty_database
def test_an_empty_database_is_not_migrated(postgres_url):
    result = doctor("--database", postgres_url)

    assert "PostgreSQL 1" in finding(result, "connection")[1]
    assert "sidecar migrate" in finding(result, "schema")[1]
    database = Database(postgres_url)
    with database.read() as connection:
        assert inspect(connection).get_table_names() == []
    database.close()


def test_a_running_set_up_is_judged_by_its_recent_answers(context, api, database_url):
    empty = doctor("--database", database_url)
    for body in Capture("pydantic-ai/content_off").bodies:
        api.post(body.route, content=body.data, headers=body.headers)
    api.post("/v1/answers", json={"question": "Q", "answer": "A", "service": "shop"})
    before = all_rows(context)

    result = doctor("--database", database_url)

    assert "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" in finding(empty, "answers")[1]
    assert (result.exit_code, finding(result, "schema")[0]) == (0, "ok")
    assert "demo-app, traced by pydantic-ai: 1 answer" in result.stdout
    assert "shop, sent as records: 1 answer" in result.stdout
    assert "include_content=True" in finding(result, "tool_entropy")[1]
    assert all_rows(context) == before


def test_a_schema_from_a_newer_release_fails(context, database_url):
    with context.database.transaction() as connection:
        connection.execute(text("UPDATE sidecar_version SET version_num = 'future'"))

    result = doctor("--database", database_url)

    assert (result.exit_code, finding(result, "schema")[0]) == (1, "failed")


def test_a_database_that_is_down_fails_without_showing_its_password(closed_port):
    result = doctor("--database", f"postgresql://app:hunter2@127.0.0.1:{closed_port}/app")

    assert (result.exit_code, finding(result, "connection")[0]) == (1, "failed")
    assert "hunter2" not in result.output
    assert "Backends" in result.stdout


def test_a_file_that_is_no_database_fails(tmp_path):
    (tmp_path / "sidecar.db").write_text("Not a database, though it is long enough to be read.")

    assert "not a database" in finding(doctor(), "connection")[1]


def test_kafkas_topics_are_checked_and_none_is_created(kafka, new_topic, monkeypatch):
    spans, absent = new_topic(partitions=3), unique_name()
    producer = KafkaProducer(bootstrap_servers=kafka)
    producer.send(spans, b"{}").get(timeout=30)
    producer.close()
    monkeypatch.setenv("SIDECAR_KAFKA_GROUP", unique_name())
    monkeypatch.setenv("SIDECAR_TOPICS", json.dumps({"spans": spans, "logs": absent}))
    without_logs = doctor("--kafka", kafka)
    monkeypatch.setenv("SIDECAR_TOPICS", json.dumps({"spans": absent}))
    without_spans = doctor("--kafka", kafka)

    assert finding(without_logs, spans)[1].startswith("3 partitions, 1 message not yet read")
    assert (without_logs.exit_code, finding(without_logs, absent)[0]) == (0, "missing")
    assert (without_spans.exit_code, finding(without_spans, absent)[0]) == (1, "failed")


@pytest.mark.slow
def test_brokers_that_are_down_fail(closed_port):
    result = doctor("--kafka", f"127.0.0.1:{closed_port}")

    assert (result.exit_code, finding(result, "brokers")[0]) == (1, "failed")
