"""Scores go out through the outbox: once, up to date, without users' text, and never back in."""

import json
import time
from contextlib import closing

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from sidecar.config.load import settings_from
from sidecar.domain.errors import SettingsError
from sidecar.domain.written_scores import NAMES
from sidecar.notify.write_back import ScoreWriter
from sidecar.review import rescoring
from sidecar.store.rescoring import Scope
from tests.support.databases import on_sqlite
from tests.support.otlp import Trace, asks, returns, text
from tests.support.platforms import FALSE_SUCCESS, StandIn
from tests.support.records import iris_record
from tests.support.running import all_rows, client_of, total
from tests.support.sending import send, stored, sweep
from tests.support.waiting import eventually

SITE = "https://sidecar.example.com"


def refund(reply=FALSE_SUCCESS, result="Error: timed out"):
    trace = Trace(start=time.time_ns())
    trace.reply = trace.turn("Refund order 7.", reply, result, tool="refund")
    trace.root({"session.id": f"s-{trace.id}", "deployment.environment.name": "production"})
    return trace


@pytest.fixture
def writing(make_context, cleanup):
    """A context that writes to one destination, its API, and a function that delivers."""

    def start(to, write_back=None, **settings):
        context = make_context(write_back={"to": [to]} | (write_back or {}), **settings)
        writer = cleanup.enter_context(closing(ScoreWriter(context, to, lambda: SITE)))

        def deliver(**after):
            context.clock.advance(**after)
            while writer.step():
                pass

        deliver()
        return context, client_of(context), deliver

    return start


@pytest.fixture
def endpoint():
    with StandIn() as server:
        yield server


def by_name(langfuse):
    scores = {score["name"]: score for score in langfuse.written.values()}
    assert len(scores) == len(langfuse.written)
    return scores


@pytest.mark.slow
def test_scores_are_written_once_and_follow_a_revision(writing, langfuse, make_context):
    context, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    trace = refund("Order 7 is refunded.", "refunded")
    send(client_of(make_context()), trace.spans)  # A replica that knows of no Langfuse.
    deliver()
    [answer], first = stored(api), by_name(langfuse)
    doubt = first["sidecar.doubt"]
    assert (doubt["traceId"], doubt["observationId"]) == (trace.id, trace.reply["spanId"])
    assert doubt["value"] == pytest.approx(answer["doubt"], abs=1e-4)
    assert (doubt["comment"], doubt["environment"]) == (
        f"{SITE}/answers/{answer['id']}",
        "production",
    )

    send(api, trace.spans)
    api.post("/v1/signals", json={"trace_id": trace.id, "signals": {"unweighed": 1}})
    deliver()
    assert len(langfuse.requests) == 1

    objection = iris_record("next", question="No, that is wrong.", session_id=answer["session_id"])
    context.clock.advance(seconds=5)
    api.post("/v1/answers", json=objection | {"tools": []}).raise_for_status()
    deliver()
    revised = api.get(f"/v1/answers/{answer['id']}").json()
    assert revised["doubt"] > answer["doubt"]
    assert by_name(langfuse)["sidecar.doubt"]["value"] == pytest.approx(revised["doubt"], abs=1e-4)
    assert "(the next message)" in by_name(langfuse)["sidecar.finding"]["comment"]
    assert (all_rows(context)["outbox"], total(context, "sidecar_written_back_total")) == ([], 2)


@on_sqlite
def test_a_reply_that_proves_to_be_a_step_loses_its_scores(writing, langfuse):
    context, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    trace, asked, call = Trace(start=time.time_ns()), text("user", "Plan?"), asks(("c", "ask", {}))
    trace.chat([asked], call)
    tool = trace.tool("ask", {}, "Go north.", "c", at=(25, 60))
    inner = trace.chat([text("user", "Where?")], "Go north.", parent=tool["spanId"], at=(30, 50))
    final = trace.chat([asked, call, returns("c", "Go north.")], "Head for the hills.")
    trace.root()
    send(api, [inner])
    sweep(context, seconds=11)
    deliver()
    assert {score["observationId"] for score in langfuse.written.values()} == {inner["spanId"]}

    send(api, trace.spans)
    deliver()

    assert [score["observationId"] for score in langfuse.written.values()] == [final["spanId"]] * 3
    assert len(all_rows(context)["written_back"]) == 1


@pytest.mark.slow
@on_sqlite
def test_rescoring_updates_what_was_written(writing, langfuse, make_context):
    _, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    send(api, refund().spans)
    deliver()
    assert by_name(langfuse)["sidecar.flagged"]["value"] == 1

    off = dict.fromkeys(stored(api)[0]["signals"], "off")
    rescoring.rescore(make_context(flag={"thresholds": off}), Scope(), 10, False, lambda _: None)
    deliver(seconds=1)

    assert by_name(langfuse)["sidecar.flagged"]["value"] == 0


@on_sqlite
@pytest.mark.parametrize(
    ("include_text", "store_text", "quoted"),
    [(False, True, False), (True, True, True), (True, False, False)],
)
def test_text_goes_out_only_if_asked_for_and_kept(
    include_text, store_text, quoted, writing, langfuse
):
    context, api, deliver = writing(
        "langfuse",
        {"include_text": include_text},
        langfuse=langfuse.settings,
        privacy={"store_text": store_text},
    )
    send(api, refund().spans)
    sweep(context, seconds=11)
    deliver()

    assert "unsupported_value" in by_name(langfuse)["sidecar.finding"]["comment"]
    assert ("$40" in json.dumps(langfuse.requests)) == quoted
    assert "$40" not in str(all_rows(context)["written_back"])


@pytest.mark.slow
def test_an_erased_answer_is_not_written_and_leaves_no_row(writing, langfuse):
    context, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    written, in_flight, waiting = refund(), refund(), refund()

    def erase(trace):
        api.post("/v1/erasures", json={"trace_ids": [trace.id]}).raise_for_status()

    send(api, written.spans)
    deliver()
    send(api, waiting.spans + in_flight.spans)
    erase(written)
    erase(waiting)
    langfuse.interrupt = lambda *_: erase(in_flight)
    deliver()

    assert waiting.id not in json.dumps(langfuse.requests)
    assert all_rows(context)["written_back"] == all_rows(context)["outbox"] == []


@on_sqlite
@pytest.mark.parametrize(
    ("reply", "message", "wait"),
    [
        ((401, b"", {}), "check [langfuse] public_key and secret_key", 1),
        ((429, b"", {"Retry-After": "90"}), "again in 90 s: Langfuse at", 90),
        ((200, b"<html>", {}), "did not answer as its API does", 1),
    ],
)
def test_a_failure_is_named_and_nothing_is_lost(reply, message, wait, writing, langfuse, caplog):
    context, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    send(api, refund().spans)
    langfuse.interrupt = lambda *_: reply
    deliver()
    langfuse.interrupt = lambda *_: None
    deliver(seconds=wait - 0.5)
    assert (langfuse.written, message in caplog.text) == ({}, True)
    assert total(context, "sidecar_outbox_depth", channel="langfuse") == 1

    deliver(seconds=1)

    assert sorted(by_name(langfuse)) == sorted(NAMES)
    assert all_rows(context)["late_notices"] == []


@on_sqlite
def test_a_refused_answer_blocks_no_other_also_where_arrays_are_refused(writing, langfuse, caplog):
    context, api, deliver = writing("langfuse", langfuse=langfuse.settings)
    traces = [refund() for _ in range(3)]
    langfuse.interrupt = lambda *request: (
        (isinstance(request[3], list) or request[3]["traceId"] == traces[1].id)
        and (400, {"message": "invalid"}, {})
    )
    send(api, [span for trace in traces for span in trace.spans])
    deliver()

    assert {s["traceId"] for s in langfuse.written.values()} == {traces[0].id, traces[2].id}
    assert total(context, "sidecar_written_back_total", outcome="refused") == 1
    assert "are dropped: Langfuse at" in caplog.text


@on_sqlite
def test_a_span_that_phoenix_lacks_is_tried_later_and_then_named(writing, endpoint, caplog):
    context, api, deliver = writing("phoenix", phoenix={"url": endpoint.url})
    there, late, never = traces = [refund() for _ in range(3)]
    for number, trace in enumerate(traces):
        trace.reply["spanId"] = f"{number + 10:016x}"
    missing, annotated = {late.reply["spanId"], never.reply["spanId"]}, []

    def annotate(_method, _path, _query, body):
        ids = {each["span_id"] for each in body["data"]}
        if ids & missing:
            return 404, f"Spans with IDs {', '.join(ids & missing)} do not exist.".encode(), {}
        annotated.extend(ids)
        return 200, {"data": []}, {}

    endpoint.interrupt = annotate
    send(api, [span for trace in traces for span in trace.spans])
    deliver()
    assert annotated == [there.reply["spanId"]]
    missing.remove(late.reply["spanId"])
    for _ in range(8):
        deliver(minutes=6)

    assert annotated == [there.reply["spanId"], late.reply["spanId"]]
    assert f"Phoenix still has no span '{never.reply['spanId']}'" in caplog.text
    assert total(context, "sidecar_written_back_total", outcome="unknown_span") == 1
    assert all_rows(context)["outbox"] == []


@on_sqlite
def test_events_are_parented_to_the_reply_and_not_read_back(writing, endpoint):
    headers = []
    endpoint.reply = lambda *request: headers.append(request[4]) or (200, b"", {})
    context, api, deliver = writing(
        "otlp",
        {"otlp_url": endpoint.url, "otlp_headers": "Authorization=Bearer%20abc"},
        feedback={"evaluation_names": NAMES},
    )
    trace = refund()
    send(api, trace.spans)
    deliver()

    [(_, path, _, body)] = endpoint.requests
    records = ExportLogsServiceRequest.FromString(body).resource_logs[0].scope_logs[0].log_records
    assert (path, headers[0]["Authorization"]) == ("/v1/logs", "Bearer abc")
    assert {(each.event_name, each.trace_id.hex(), each.span_id.hex()) for each in records} == {
        ("gen_ai.evaluation.result", trace.id, trace.reply["spanId"])
    }
    flag = {each.key: each.value for each in records[1].attributes}
    assert flag["gen_ai.evaluation.name"].string_value == "sidecar.flagged"
    assert flag["gen_ai.evaluation.score.value"].double_value == 1

    before = all_rows(context)
    assert api.post("/v1/logs", content=body).content == b""
    copied = api.post("/v1/feedback", json={"name": NAMES[1], "value": 1, "traceId": trace.id})
    assert "the sidecar's own" in copied.text
    assert all_rows(context) == before


def test_the_service_delivers_and_names_what_it_lacks(serve, langfuse):
    with pytest.raises(SettingsError, match=r"needs \[phoenix\] url"):
        serve(write_back={"to": "phoenix"})
    with pytest.raises(SettingsError, match="no user, password or query") as refusal:
        settings_from({"phoenix": {"url": "https://me:s3cret@phoenix.example.com"}})
    assert "s3cret" not in str(refusal.value)

    service = serve(write_back={"to": "langfuse"}, langfuse=langfuse.settings)
    client_of(service.context).post("/v1/answers", json=iris_record(trace_id="t1"))

    eventually(lambda: len(langfuse.written) == 3)
    assert "observationId" not in by_name(langfuse)["sidecar.doubt"]
