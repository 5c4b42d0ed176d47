"""Spans that make no answers, or wrong ones, are reported with their cause."""

import html
import json

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.ingest.intake import accept_payloads
from sidecar.ingest.sweeper import Sweeper
from sidecar.review.tracing_problems import unanswered_services
from sidecar.traces import misreadings_of, read_document, read_payload
from tests.support.captures import agent_capture
from tests.support.databases import on_sqlite
from tests.support.otlp import Trace, as_protobuf, export, returns
from tests.support.running import all_rows
from tests.support.turns import CALL, QUESTION, turns_of


def spans(kind):
    trace = Trace()
    if kind in ("reply", "tool_request", "failed_call"):
        reply = {"reply": "An iris.", "tool_request": CALL, "failed_call": None}[kind]
        trace.chat([QUESTION], reply, parent=None)
    elif kind == "tool":
        trace.tool("classify", {}, "iris", parent=None)
    else:
        attributes = {
            "agent": {"gen_ai.operation.name": "invoke_agent"},
            "unread": {"acme.llm.prompt": "My secret question"},
            "other": {"http.route": "/health", "user_agent.original": "curl"},
        }
        trace.root(attributes[kind])
    return trace.spans


def send(context, kind, service="shop"):
    accept_payloads(context, [read_document(export(spans(kind), service=service))])


def problems(context):
    with context.database.read() as connection:
        return {p.service: p.cause for p in unanswered_services(connection, context.clock())}


def doctor(*arguments):
    return CliRunner().invoke(app, ["doctor", *map(str, arguments)], catch_exceptions=False)


@on_sqlite
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("tool_request", "only in tool calls"),
        ("failed_call", "failed"),
        ("agent", "agents or chains, but no model call"),
        ("unread", "no convention reads"),
        ("other", "instrument the model's client"),
    ],
)
def test_doctor_and_the_overview_name_the_cause(kind, cause, context, api, database_url, tmp_path):
    as_sent = {"Content-Type": "application/x-protobuf"}
    api.post("/v1/traces", content=as_protobuf(spans(kind)), headers=as_sent)
    saved = tmp_path / "traces.json"
    saved.write_text(json.dumps(export(spans(kind))))

    assert cause in html.unescape(api.get("/").text)
    assert cause in doctor("--database", database_url).stdout
    assert cause in doctor(saved).stdout
    assert "secret question" not in repr(all_rows(context))


@pytest.mark.slow
def test_beside_answers_only_what_looks_like_a_model_is_reported(context, clock):
    for kind in ("reply", "other", "tool", "unread"):
        send(context, kind, service=kind)

    assert problems(context).keys() == {"unread"}
    clock.advance(hours=26)
    Sweeper(context).step()
    assert all_rows(context)["arrivals"] == []


@on_sqlite
def test_a_service_whose_answers_stop_while_its_spans_go_on_is_reported(context, clock):
    send(context, "reply")
    found = []
    for kind in ("unread", "unread", "reply"):
        clock.advance(hours=1)
        send(context, kind)
        found.append(list(problems(context)))

    assert found == [[], ["shop"], []]


@on_sqlite
def test_many_other_services_do_not_crowd_out_one_that_calls_a_model(context):
    many = [read_document(export(spans("other"), service=f"web-{n}")) for n in range(150)]
    accept_payloads(context, many)
    send(context, "unread", service="zoo")

    assert next(iter(problems(context))) == "zoo"
    assert len(all_rows(context)["arrivals"]) < 150


@on_sqlite
@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("google-adk", "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY"),
        ("haystack-native-content-off", "HAYSTACK_CONTENT_TRACING_ENABLED=true"),
        ("autogen-native", "openinference-instrumentation-autogen-agentchat"),
        ("mlflow-smolagents", "have a tool with no name"),
    ],
)
def test_a_real_librarys_gap_is_named(name, cause, context, api):
    capture = agent_capture(name)
    accept_payloads(context, [read_payload(body.data) for body in capture.bodies])

    assert cause in api.get("/").text
    assert cause in doctor(*capture.files).stdout


@pytest.mark.parametrize(
    ("reply", "symptom"),
    [
        ("Response(\n    message=Message(role='assistant'))", "repr"),
        ("<app.Reply object at 0x7f00>", "repr"),
        ("content='An iris.' additional_kwargs={} id=None", "repr"),
        ('{"id": "r1", "message": {"role": "assistant"}}', "raw response"),
        ("Thought: done.\n<code>\nprint(kind)\n</code>", "code"),
        ("Call it so:\n```python\nfinal_answer(1)\n```", None),
        ('{"id": 7, "route": "botany"}', None),
        ("Iris(es) have three petals.", None),
    ],
)
def test_an_answer_that_no_user_would_have_seen_is_suspect(reply, symptom):
    trace = Trace()
    trace.chat([QUESTION], reply, parent=None)

    [turn] = turns_of(trace.spans)

    assert [symptom in each.symptom for each in misreadings_of(turn)] == [True] * bool(symptom)


def test_a_result_with_no_call_is_a_tool_with_no_name():
    trace = Trace()
    trace.chat([QUESTION, returns("a", "iris")], "An iris.", parent=None)

    [turn] = turns_of(trace.spans)

    assert [each.symptom for each in misreadings_of(turn)] == ["have a tool with no name"]
