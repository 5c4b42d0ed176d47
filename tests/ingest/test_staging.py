import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.ingest import staging, sweeper
from tests.support.captures import CAPTURES, assert_matches
from tests.support.otlp import (
    IRIS,
    Trace,
    as_json,
    asks,
    classifier_trace,
    key_values,
    reshuffle,
    returns,
    text,
)
from tests.support.running import all_rows, client_of, total
from tests.support.sending import send, send_bodies, stored, sweep

EXPECTED = [answer for capture in CAPTURES for answer in capture.expected]


def retrieval_trace():
    """Its scores are on the retriever's span alone, so the answer is not whole without that."""
    trace = Trace()
    documents = json.dumps([{"id": "d1", "score": 0.8}, {"id": "d2", "score": 0.8}])
    trace.span(
        "search", {"gen_ai.operation.name": "retrieval", "gen_ai.retrieval.documents": documents}
    )
    trace.chat([text("user", "How long can I return it?")], "30 days.")
    trace.root()
    return trace


def counted(context):
    return total(context, "sidecar_answers_total"), total(context, "sidecar_flagged_total")


@pytest.mark.slow
def test_every_capture_gives_its_answers_and_sending_it_again_changes_nothing(api, context):
    bodies = [body for capture in CAPTURES for body in capture.bodies]
    send_bodies(api, bodies)
    sweep(context, seconds=11)
    assert_matches(stored(api), EXPECTED)

    def rows():  # A replay is an arrival too, and may fall in another hour.
        return all_rows(context) | {"arrivals": []}

    before, counts = rows(), counted(context)
    send_bodies(api, bodies)
    assert rows() == before

    sweep(context, minutes=16)
    assert_matches(stored(api), EXPECTED)
    closed = rows()
    assert closed["staged_traces"] == []

    send_bodies(api, reshuffle(bodies, random.Random(0), batches=8))
    sweep(context, minutes=16)
    assert rows() == closed
    assert counted(context) == counts
    assert counts[0] == len(EXPECTED)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_captures_shuffled_over_two_replicas_at_once_give_the_same_answers(make_context, seed):
    replicas = [make_context(), make_context()]
    bodies = [body for capture in CAPTURES for body in capture.bodies]
    batches = reshuffle(bodies, random.Random(seed), batches=12)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(send_bodies, map(client_of, replicas), [batches[::2], batches[1::2]]))
    sweep(replicas[0], minutes=16)

    assert_matches(stored(client_of(replicas[1])), EXPECTED)
    assert sum(counted(replica)[0] for replica in replicas) == len(EXPECTED)


def test_spans_in_any_order_and_minutes_apart_give_one_answer_with_the_tool(api, context):
    orders = list(itertools.permutations(range(3)))
    traces = [retrieval_trace() for _ in orders]
    first_ids = {}
    for step in range(3):
        send(api, [trace.spans[order[step]] for trace, order in zip(traces, orders, strict=True)])
        sweep(context, minutes=5)
        first_ids = {answer["trace_id"]: answer["id"] for answer in stored(api)} | first_ids

    answers = stored(api)
    assert {answer["trace_id"]: answer["id"] for answer in answers} == first_ids
    entropies = [answer["scores"]["tool_entropy"] for answer in answers]
    assert entropies == pytest.approx([0.693147] * 6)
    assert counted(context) == (6, 6)


def test_a_parent_that_never_comes_gives_one_answer_after_the_idle_timeout(api, context):
    send(api, classifier_trace().spans[:-1])
    sweep(context, seconds=9)
    assert stored(api) == []

    sweep(context, seconds=2)
    assert [answer["answer"] for answer in stored(api)] == ["Versicolor."]


def test_half_a_trace_survives_a_restart(api, make_context):
    trace = retrieval_trace()
    send(api, trace.spans[:1])

    restarted = client_of(make_context())
    send(restarted, trace.spans[1:])

    assert [tool["kind"] for tool in stored(restarted)[0]["tools"]] == ["retrieval"]


def test_a_turn_whose_reply_never_comes_is_incomplete_when_the_window_ends(api, context):
    trace = classifier_trace()
    send(api, trace.spans[:2])
    sweep(context, minutes=14)
    assert stored(api) == []

    sweep(context, minutes=2)
    [answer] = stored(api)
    assert (answer["status"], answer["question"]) == ("incomplete", "Which species is it?")

    send(api, trace.spans[2:])
    assert [(late["id"], late["status"]) for late in stored(api)] == [(answer["id"], "scored")]


def test_a_span_that_comes_after_the_window_adds_no_second_answer(api, context):
    trace = classifier_trace()
    send(api, trace.spans[1:])
    sweep(context, minutes=16)
    before = stored(api)

    send(api, trace.spans[:1])
    sweep(context, minutes=16)

    assert stored(api) == before


def test_a_late_span_keeps_the_label_and_the_id(api):
    trace = retrieval_trace()
    send(api, trace.spans[1:])
    [first] = stored(api)
    api.post("/v1/feedback", json={"trace_id": trace.id, "correct": False})

    send(api, trace.spans[:1])

    [answer] = stored(api)
    assert (answer["id"], answer["label"], answer["flagged"]) == (first["id"], False, True)


def test_a_sub_agents_reply_that_looked_like_an_answer_leads_to_the_real_one(api, context):
    trace = Trace()
    question, call = text("user", "Plan my trip."), asks(("c1", "research", {"topic": "Oslo"}))
    trace.chat([question], call, at=(1, 10))
    tool = trace.tool("research", {"topic": "Oslo"}, "It rains.", "c1", at=(10, 50))
    inner = trace.chat([text("user", "Oslo")], "It rains.", parent=tool["spanId"], at=(20, 40))
    trace.chat([question, call, returns("c1", "It rains.")], "Take a coat.", at=(50, 60))
    trace.root()
    send(api, [inner])
    sweep(context, seconds=11)
    [early] = stored(api)

    send(api, [span for span in trace.spans if span is not tool])

    assert [answer["answer"] for answer in stored(api)] == ["Take a coat."]
    assert api.get(f"/v1/answers/{early['id']}").json()["answer"] == "Take a coat."


def test_feedback_on_either_trace_of_a_call_traced_twice_finds_the_one_answer(api):
    [capture] = [c for c in CAPTURES if c.name == "openinference-langchain/double_instrumented"]
    twin = "15373e99a073c93ac76eee895857b9e7"
    api.post("/v1/feedback", json={"trace_id": twin, "correct": True})

    send_bodies(api, capture.bodies)

    [answer] = stored(api)
    assert (answer["trace_id"], answer["label"]) == (capture.expected[0]["trace_id"], True)
    assert api.post("/v1/feedback", json={"trace_id": twin, "correct": False}).json()["answer_id"]


def test_a_server_that_gives_every_reply_one_id_loses_no_answer(api):
    traces = [Trace() for _ in range(3)]
    for trace in traces:
        trace.chat([text("user", "Hello")], "Hi.", {"gen_ai.response.id": "same"}, parent=None)
        send(api, trace.spans)
    assert len(stored(api)) == 3


def test_spans_of_other_work_leave_only_a_note_of_their_sender(api, context):
    before = all_rows(context)
    traces = [Trace() for _ in range(200)]
    for trace in traces:
        trace.span("SELECT", {"db.system": "postgresql"})
        trace.root({"http.request.method": "GET"})

    send(api, [span for trace in traces for span in trace.spans])

    after = all_rows(context)
    assert len(after["arrivals"]) == 1
    assert after | {"arrivals": []} == before


@pytest.mark.parametrize("nanoseconds", [0, 2**64 - 1])
def test_an_impossible_time_gives_way_to_the_time_of_receipt(api, clock, nanoseconds):
    times = {"startTimeUnixNano": str(nanoseconds), "endTimeUnixNano": str(nanoseconds)}
    send(api, [span | times for span in classifier_trace().spans])
    assert stored(api)[0]["time"].startswith(clock.now.strftime("%Y-%m-%dT%H:%M"))


@pytest.mark.slow
def test_a_huge_image_is_stored_as_a_placeholder(api, context):
    send(api, classifier_trace("What is data:image/png;base64," + "A" * 6_000_000).spans)
    assert stored(api)[0]["scores"]["tool_entropy"] == pytest.approx(0.673012)
    assert len(repr(all_rows(context))) < 20_000


def test_text_that_databases_refuse_harms_no_trace_of_the_batch(api):
    odd = classifier_trace(answer="a\x00b\ud83d", result=IRIS | {"k\x00": 1})
    api.post("/v1/traces", content=as_json(odd.spans + classifier_trace().spans))
    assert {answer["answer"] for answer in stored(api)} == {"a\ufffdb\ufffd", "Versicolor."}


def test_a_trace_past_the_limit_is_refused_and_the_others_are_stored(make_context):
    api = client_of(make_context(ingest={"max_trace_parts": 3}))
    body = as_json(classifier_trace().spans + retrieval_trace().spans)

    reply = api.post("/v1/traces", content=body, headers={"Content-Type": "application/json"})

    partial = reply.json()["partialSuccess"]
    assert (partial["rejectedSpans"], "max_trace_parts" in partial["errorMessage"]) == ("4", True)
    assert [answer["answer"] for answer in stored(api)] == ["30 days."]


def test_too_many_waiting_traces_close_the_oldest_early_and_lose_no_answer(make_context):
    context = make_context(ingest={"max_pending_traces": 2})
    api = client_of(context)
    traces = [classifier_trace() for _ in range(5)]
    for trace in traces:
        send(api, trace.spans[:-1])

    sweep(context, seconds=1)

    assert len(all_rows(context)["staged_traces"]) == 2
    assert {answer["trace_id"] for answer in stored(api)} == {trace.id for trace in traces[:3]}


def test_closing_in_bulk_takes_only_old_traces_and_stores_unfinished_turns(
    api, context, monkeypatch
):
    monkeypatch.setattr(sweeper, "_FINISHED_AT_ONCE", 2)
    old, recent = [classifier_trace() for _ in range(6)], classifier_trace()
    for trace in (*old, recent):
        # No answer holds this, so the trace stays staged when it is finished.
        trace.spans[0]["attributes"] += key_values({"gen_ai.request.stop_sequences": ["here"]})
    for trace in old:
        send(api, trace.spans[:2] if trace is old[3] else trace.spans)
        context.clock.advance(seconds=1)
    sweep(context, minutes=10)
    send(api, recent.spans)

    sweep(context, minutes=6)

    assert len(all_rows(context)["staged_traces"]) == 1
    statuses = {answer["trace_id"]: answer["status"] for answer in stored(api)}
    assert (len(statuses), statuses[old[3].id]) == (7, "incomplete")


def test_a_trace_that_breaks_assembly_is_set_aside_and_blocks_no_other(api, context, monkeypatch):
    good, bad = classifier_trace(), classifier_trace()
    send(api, good.spans[:-1] + bad.spans[:-1])
    real = staging.assemble
    monkeypatch.setattr(
        staging, "assemble", lambda p: 1 / 0 if p[0].trace_id == bad.id else real(p)
    )

    sweep(context, seconds=11)

    assert [answer["trace_id"] for answer in stored(api)] == [good.id]
    assert "ZeroDivisionError" in api.get("/v1/dead-letters").json()[0]["reason"]


def test_an_evaluation_is_feedback_only_under_a_configured_name(make_context):
    context = make_context(feedback={"evaluation_names": ["correctness"]})
    api = client_of(context)
    trace = Trace()
    for name, value in (("toxicity", 1.0), ("correctness", 0.0)):
        attributes = {"gen_ai.evaluation.name": name, "gen_ai.evaluation.score.value": value}
        event = {"name": "gen_ai.evaluation.result", "attributes": key_values(attributes)}
        trace.turn(f"Is it {name}?", f"About {name}.")["events"] = [event]
    trace.root()

    send(api, trace.spans)
    before = all_rows(context)
    send(api, trace.spans)

    labels = {answer["answer"]: answer["label"] for answer in stored(api)}
    assert labels == {"About toxicity.": None, "About correctness.": False}
    assert all_rows(context) == before


@pytest.mark.parametrize("earlier", [1, 60])
def test_a_label_for_a_span_goes_to_its_own_turn_though_earlier_ones_are_stored(
    api, context, earlier
):
    trace = Trace()
    calls = [trace.chat([text("user", f"Q{n}?")], f"A{n}") for n in range(earlier + 1)]
    send(api, calls[:-1])
    sweep(context, seconds=11)
    send(api, calls[-1:])

    labels = [
        {"trace_id": trace.id, "span_id": call["spanId"], "correct": call is not calls[-1]}
        for call in calls
    ]
    results = api.post("/v1/feedback", json=labels).json()
    sweep(context, seconds=11)

    assert [result["status"] for result in results] == ["applied"] * earlier + ["pending"]
    assert {answer["answer"]: answer["label"] for answer in stored(api)} == {
        f"A{n}": n < earlier for n in range(earlier + 1)
    }
