"""A team's own signals, by every way that they come."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.ingest.intake import FeedbackMessage, accept_feedback
from sidecar.privacy.retention import Retention
from sidecar.review.calibrator import Calibrator
from sidecar.signals.own import MOST_PER_ANSWER, MOST_PER_SERVICE
from sidecar.signals.registry import SIGNALS
from tests.support import labelled
from tests.support.doubt import sure
from tests.support.otlp import Trace, as_json, asks, classifier_trace, key_values, returns, text
from tests.support.running import all_rows, client_of, total
from tests.support.sending import send, stored, sweep

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def give(api, signals, **target):
    body = {"signals": signals, **(target or {"answer_id": "a1"})}
    return api.post("/v1/signals", content=json.dumps(body)).json()


def own(answer):
    return {name: value for name, value in answer["signals"].items() if name not in SIGNALS}


def own_of(api, answer_id="a1"):
    return own(api.get(f"/v1/answers/{answer_id}").json())


def evaluation(name, value=None, label=None):
    attributes = {"name": name, "score.value": value, "score.label": label}
    attributes = {f"gen_ai.evaluation.{key}": each for key, each in attributes.items()}
    return {"name": "gen_ai.evaluation.result", "attributes": key_values(attributes)}


def test_a_signal_is_added_replaced_and_repeated_without_harm(api, context):
    record = sure("a1", signals={"first": 1}, trace_id="t1", response_id="r1")
    api.post("/v1/answers", json=record)

    assert give(api, {"second": -2.5}, trace_id="t1") == {"status": "applied", "answer_id": "a1"}
    give(api, {"first": 3}, response_id="r1")
    before = all_rows(context)
    assert give(api, {"first": 3, "second": -2.5})["status"] == "applied"
    assert api.post("/v1/answers", json=record).is_success

    assert own_of(api) == {"first": 3, "second": -2.5}
    assert all_rows(context) == before


def test_signals_wait_for_their_answer_within_bounds(make_context):
    context = make_context(feedback={"max_pending": 2, "pending_for": "1h"})
    api = client_of(context)
    sent = [(1, "a1"), (2, "a1"), (1, "a2"), (1, "a3"), (2, "a1")]
    results = [give(api, {"tone": value}, answer_id=key)["status"] for value, key in sent]
    assert results == ["pending", "pending", "pending", "rejected", "pending"]
    assert api.post("/v1/feedback", json={"id": "a3", "correct": True}).json() == {
        "status": "pending"
    }

    assert own(api.post("/v1/answers", json=sure("a1")).json()) == {"tone": 2}
    sweep(context, hours=2)
    assert own(api.post("/v1/answers", json=sure("a2")).json()) == {}


@on_sqlite
def test_a_redelivered_message_does_not_bring_back_an_older_value(api, context, clock):
    api.post("/v1/answers", json=sure("a1"))
    old, new = (FeedbackMessage([{"id": "a1", "signals": {"tone": n}}], clock()) for n in (1, 2))
    for message in (old, new, old):
        accept_feedback(context, [message], "kafka")
    assert own_of(api) == {"tone": 2}


def test_erasure_removes_signals_and_refuses_more(api, context):
    api.post("/v1/answers", json=sure("a1"))
    for key in ("a1", "waiting"):
        give(api, {"tone": 1}, answer_id=key)

    assert api.post("/v1/erasures", json={"answer_ids": ["a1", "waiting"]}).is_success

    assert "erased" in give(api, {"tone": 1})["reason"]
    assert all_rows(context)["sent_signals"] == []


REFUSED = [
    ({"tool_entropy": 1}, "built in"),
    ({"Doubt": 1}, "built in"),
    ({"failed_calls": 1}, "built in"),
    ({"": 1}, "cannot name"),
    ({"a\nb": 1}, "cannot name"),
    ({"x" * 65: 1}, "cannot name"),
    ({"tone": float("nan")}, "finite|signals"),
    ({"tone": "Infinity"}, "finite"),
    ({f"s{n}": n for n in range(MOST_PER_ANSWER + 1)}, "at most"),
]


@on_sqlite
@pytest.mark.parametrize("route", ["/v1/signals", "/v1/answers", "/v1/score"])
def test_unusable_signals_are_refused_with_the_cause(api, route):
    for signals, causes in REFUSED:
        body = (
            {"id": "a1", "signals": signals} if "signals" in route else sure("a1", signals=signals)
        )
        reply = api.post(route, content=json.dumps(body))
        assert reply.status_code == 400, signals
        assert any(cause in reply.json()["detail"] for cause in causes.split("|")), reply.text
    assert stored(api) == []


@on_sqlite
def test_an_item_counts_whole_or_not_at_all_and_is_never_a_label(api):
    full = {f"s{n}": n for n in range(MOST_PER_ANSWER)}
    api.post("/v1/answers", json=[sure("a1", signals=full), sure("a2")])
    items = [
        {"answer_id": "a1", "signals": {"s0": 9, "another": 1}},
        {"answer_id": "a2", "correct": True},
        {"signals": {"tone": 1}},
        {"answer_id": "a2", "signals": {"Antwort-G\u00fcte (v2)": 1e300}},
    ]
    results = api.post("/v1/signals", json=items).json()
    assert [result["status"] for result in results] == ["rejected"] * 3 + ["applied"]
    assert own_of(api) == full
    assert [answer["label"] for answer in stored(api)] == [None, None]


def test_a_service_has_a_limited_number_of_names_and_unused_ones_are_freed(api, context):
    api.post("/v1/answers", json=sure("a1"))
    records = [sure(f"r{n}", signals={f"s{n}": 1}) for n in range(MOST_PER_SERVICE)]
    assert api.post("/v1/answers", json=records).is_success

    assert f"at most {MOST_PER_SERVICE}" in give(api, {"another": 1})["reason"]
    assert api.post("/v1/answers", json=sure("a2", signals={"another": 1})).status_code == 400
    assert api.post("/v1/answers", json=sure("a3", signals={"another": 1}, service="b")).is_success
    assert give(api, {"s0": 1})["status"] == "applied"
    sweep(context, days=8)
    assert give(api, {"another": 1})["status"] == "applied"


@on_sqlite
def test_evaluations_become_signals_and_a_refused_one_does_not_lose_the_trace(api, context):
    trace = classifier_trace()
    trace.spans[-1]["events"] = [
        evaluation("relevance", 0.7, "pass"),
        evaluation("guardrail", label="Fail"),
        evaluation("topic", label="billing"),
        evaluation("doubt", 1.0),
        evaluation("broken", "NaN"),
    ]
    headers = {"Content-Type": "application/json"}

    reply = api.post("/v1/traces", content=as_json(trace.spans), headers=headers)
    before = all_rows(context)
    api.post("/v1/traces", content=as_json(trace.spans), headers=headers)

    [answer] = stored(api)
    assert (own(answer), answer["label"]) == ({"relevance": 0.7, "guardrail": 0}, None)
    assert int(reply.json()["partialSuccess"]["rejectedSpans"]) == 2
    assert "built in" in reply.text
    assert all_rows(context) == before


@on_sqlite
def test_a_langfuse_score_that_is_no_label_is_a_signal(api):
    api.post("/v1/answers", json=sure("a1", trace_id="t1"))
    scores = [
        {"name": "Answer Relevance", "value": 0.25},
        {"name": "valid", "value": 0, "dataType": "CATEGORICAL", "stringValue": "yes"},
        {"name": "topic", "value": 2, "dataType": "CATEGORICAL", "stringValue": "billing"},
    ]
    results = api.post("/v1/feedback", json=[each | {"traceId": "t1"} for each in scores]).json()
    assert [result["status"] for result in results] == ["applied", "applied", "rejected"]
    assert own_of(api) == {"Answer Relevance": 0.25, "valid": 1}


def test_a_signal_survives_a_revision_by_late_spans(api):
    trace = classifier_trace()
    tool = trace.spans.pop(1)
    send(api, trace.spans)
    give(api, {"tone": 1}, trace_id=trace.id)
    send(api, [tool])
    assert [own(answer) for answer in stored(api)] == [{"tone": 1}]


@on_sqlite
def test_what_may_be_about_a_turn_under_way_does_not_go_to_the_turn_before(api, context):
    trace = Trace()
    first, second = trace.new_id(), trace.new_id()
    send(api, [trace.chat([text("user", "Q1?")], "A1", parent=first)])
    send(api, [trace.span("turn", span_id=first)])
    sweep(context, seconds=11)
    assert give(api, {"tone": 2}, trace_id=trace.id, span_id=second) == {"status": "pending"}
    send(api, [trace.chat([text("user", "Q2?")], "A2", parent=second)])
    label = {"trace_id": trace.id, "correct": False}
    assert api.post("/v1/feedback", json=label).json() == {"status": "pending"}
    assert give(api, {"tone": 1}, trace_id=trace.id, span_id=first)["status"] == "applied"

    send(api, [trace.span("turn", span_id=second), trace.root()])

    found = {each["answer"]: (own(each), each["label"]) for each in stored(api)}
    assert found == {"A1": ({"tone": 1}, None), "A2": ({"tone": 2}, None)}


def test_what_named_a_reply_that_was_not_the_answer_does_not_move_to_the_answer(api, context):
    trace, asked = Trace(), text("user", "Where is my order?")
    tool, call = trace.new_id(), asks(("c1", "research", {}))
    send(api, [trace.chat([text("user", "Look it up.")], "In Leeds.", parent=tool, at=(30, 40))])
    sweep(context, minutes=5)
    [early] = stored(api)
    give(api, {"of_reply": 1}, answer_id=early["id"])
    give(api, {"of_turn": 1}, trace_id=trace.id)

    trace.chat([asked], call, at=(10, 20))
    trace.tool("research", {}, "In Leeds.", "c1", span_id=tool, at=(25, 50))
    trace.chat([asked, call, returns("c1", "In Leeds.")], "It is on its way.", at=(60, 70))
    trace.root()
    send(api, trace.spans[1:])

    [answer] = stored(api)
    assert (answer["answer"], own(answer)) == ("It is on its way.", {"of_turn": 1})
    stale = api.post("/v1/feedback", json={"answer_id": early["id"], "correct": True}).json()
    assert (stale["status"], stale["candidates"]) == ("rejected", [answer["id"]])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_signal_that_races_its_answer_is_never_lost(make_context):
    answering, sending = client_of(make_context()), client_of(make_context())
    with answering, sending, ThreadPoolExecutor(2) as pool:
        for key in map(str, range(15)):
            answer = pool.submit(answering.post, "/v1/answers", json=sure(key))
            given = pool.submit(give, sending, {"tone": 1}, answer_id=key)
            assert (answer.result().status_code, "reason" in given.result()) == (200, False)
    assert [own(each) for each in stored(answering)] == [{"tone": 1}] * 15


@on_sqlite
@pytest.mark.parametrize("bad", [-40, 40])
@pytest.mark.slow
def test_a_late_signal_is_learned_and_then_moves_the_doubt_and_the_flag(make_context, bad):
    context = make_context(flag={"target_flag_rate": 0.3}, privacy={"keep_text": "1m"})
    api, rng = client_of(context), random.Random(0)
    rights = {f"t{n}": rng.random() > 0.2 for n in range(300)}
    labelled.send(api, [(sure(key), right) for key, right in rights.items()])
    values = {key: rng.gauss(-bad if right else bad, 20) for key, right in rights.items()}
    api.post("/v1/signals", json=[{"id": k, "signals": {"judge": v}} for k, v in values.items()])
    Calibrator(context).step()
    context.calibrations.refresh()
    first = api.post("/v1/answers", json=sure("a1", signals={"judge": -bad})).json()
    context.clock.advance(minutes=2)
    while Retention(context).step():
        pass
    announced = total(context, "sidecar_flagged_total")

    for value in (bad, -bad, bad * 1.1):
        give(api, {"judge": value})

    last = api.get("/v1/answers/a1").json()
    assert (last["answer"], first["flagged"], last["flagged"]) == (None, False, True)
    assert first["doubt"] < 0.2 < 0.5 < last["doubt"]
    assert total(context, "sidecar_flagged_total") == announced + 1

    trace = classifier_trace("Which?", "setosa", model="small")
    trace.spans[-1]["events"] = [evaluation("judge", float(bad))]
    send(api, trace.spans)
    assert total(context, "sidecar_flagged_total") == announced + 2


def test_a_waiting_signal_that_finds_no_room_is_a_dead_letter_until_there_is_room(api, context):
    records = [sure(f"r{n}", signals={f"s{n}": 1}) for n in range(MOST_PER_SERVICE)]
    api.post("/v1/answers", json=records).raise_for_status()
    assert give(api, {"s0": 2, "another": 3})["status"] == "pending"

    api.post("/v1/answers", json=sure("a1")).raise_for_status()

    assert own_of(api) == {"s0": 2}
    [letter] = api.get("/v1/dead-letters").json()
    assert "'another' would be one too many" in letter["reason"]
    sweep(context, days=8)
    assert api.post(f"/v1/dead-letters/{letter['id']}/replay").json()["status"] == "stored"
    assert own_of(api) == {"s0": 2, "another": 3}
