"""What is stored while a turn is still under way, and what spans that come later make of it."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from sidecar.store import answers
from sidecar.store.outbox import outbox
from tests.support.otlp import IRIS, Trace, asks, classifier_trace, returns, text
from tests.support.receiver import Receiver
from tests.support.running import all_rows, client_of
from tests.support.sending import send, stored, sweep
from tests.support.turns import CALL, QUESTION


def delegating(task="Oslo", around=True):
    """The outer call, the sub-agent's reply, and then the spans that end the turn."""
    trace = Trace()
    trace.chat([QUESTION], CALL, at=(1, 10))
    tool_id = trace.new_id()
    prompt = [text("system", "Research."), text("user", task)]
    trace.chat(prompt, "It rains.", parent=tool_id if around else "root", at=(20, 40))
    if around:
        trace.tool("classify", {"x": 1}, "It rains.", "a", span_id=tool_id, at=(11, 13_000))
    trace.chat([QUESTION, CALL, returns("a", "It rains.")], "Take a coat.", at=(13_001, 13_100))
    trace.root()
    return trace


def replies(api):
    return sorted((answer["status"], answer["answer"] or "") for answer in stored(api))


def test_a_sub_agent_whose_tool_still_runs_gives_no_answer(api, context):
    traces = [delegating(), delegating("Which species?"), delegating(around=False)]
    send(api, [span for trace in traces for span in trace.spans[:2]])
    sweep(context, seconds=13)
    assert stored(api) == []

    send(api, [span for trace in traces for span in trace.spans[2:]])

    assert replies(api) == [("scored", "Take a coat.")] * 3


@pytest.mark.slow
def test_a_tool_that_outlasts_the_window_leaves_an_incomplete_answer_until_it_ends(api, context):
    trace = delegating()
    send(api, trace.spans[:2])
    sweep(context, minutes=16)
    assert replies(api) == [("incomplete", "")]

    send(api, trace.spans[2:])

    assert replies(api) == [("scored", "Take a coat.")]


def retrying():
    trace = Trace()
    trace.chat([QUESTION], "It rains.", status={"code": 2, "message": "connection lost"})
    trace.chat([QUESTION], "Take a coat.")
    trace.root()
    return trace


@pytest.mark.slow
@pytest.mark.parametrize(("build", "early"), [(delegating, 1), (retrying, 0)])
def test_a_label_never_moves_to_the_reply_that_replaces_its_text(api, context, build, early):
    trace = build()
    send(api, [trace.spans[early]])
    sweep(context, seconds=11)
    [first] = stored(api)
    label = {"answer_id": first["id"], "correct": False}
    assert api.post("/v1/feedback", json=label).json()["status"] == "applied"

    send(api, trace.spans)
    api.post("/v1/feedback", json=label | {"reviewer": "late"})

    [answer] = stored(api)
    assert (first["answer"], answer["answer"], answer["label"]) == (
        "It rains.",
        "Take a coat.",
        None,
    )
    assert api.get(f"/v1/answers/{first['id']}").json()["id"] == answer["id"] != first["id"]


def paused_and_resumed(session="s1", resumed_in="s1"):
    paused, resumed = Trace(), Trace()
    call = asks(("c1", "cancel", {"order": 7}))
    paused.chat([QUESTION], call)
    paused.root({"session.id": session})
    resumed.chat([QUESTION, call, returns("c1", IRIS)], "It is cancelled.", at=(60, 70))
    resumed.root({"session.id": resumed_in})
    return paused, resumed


@pytest.mark.slow
@pytest.mark.parametrize("minutes", [1, 60])
def test_a_turn_that_goes_on_in_another_trace_is_one_answer(api, context, minutes):
    paused, resumed = paused_and_resumed()
    send(api, paused.spans)
    sweep(context, minutes=minutes)
    send(api, resumed.spans)
    sweep(context, minutes=16)
    api.post("/v1/feedback", json={"trace_id": paused.id, "correct": True})

    assert [(each["answer"], each["label"]) for each in stored(api)] == [("It is cancelled.", True)]


def test_another_sessions_turn_does_not_end_a_pause(api, context):
    paused, resumed = paused_and_resumed(resumed_in="s2")
    send(api, paused.spans + resumed.spans)
    sweep(context, minutes=16)

    assert replies(api) == [("incomplete", ""), ("scored", "It is cancelled.")]


def test_two_services_that_share_a_response_id_and_a_reply_keep_their_answers(api):
    for service in ("billing", "triage"):
        trace = Trace()
        trace.chat([QUESTION], "Yes.", {"gen_ai.response.id": "chatcmpl-7"}, parent=None)
        send(api, trace.spans, service=service, scope=service)

    assert {answer["service"] for answer in stored(api)} == {"billing", "triage"}


@pytest.mark.parametrize("store_text", [True, False])
def test_ids_on_plain_spans_reach_the_answer_whenever_they_come(make_context, store_text):
    context = make_context(privacy={"store_text": store_text})
    api, trace = client_of(context), classifier_trace()
    call_spans = list(trace.spans)
    send(api, [trace.span("login", {"enduser.id": "early"})])
    send(api, call_spans)
    send(api, [trace.span("audit", {"session.id": "late"})])
    sweep(context, minutes=16)
    send(api, [trace.span("socket", {"session.id": "after", "user.id": "after"})])
    sweep(context, minutes=16)

    [answer] = stored(api)
    with context.database.read() as connection:
        turn = answers.get(connection, answer["id"]).turn
    assert (turn.sessions, turn.user_ids) == (("late", "after"), ("after", "early"))
    assert all_rows(context)["staged_traces"] == []


def test_spans_from_the_future_take_the_time_of_receipt(api, clock):
    ahead = int((clock.now + timedelta(days=36_500)).timestamp()) * 10**9
    send(api, classifier_trace(start=ahead).spans)

    [answer] = stored(api)
    assert answer["time"].startswith(clock.now.strftime("%Y-%m-%dT%H"))
    assert not any(step.get("start") for step in answer["steps"])


def test_a_record_without_a_zone_is_notified_unless_it_is_old_in_every_zone(make_context, clock):
    ages = {"now": timedelta(hours=5), "delayed": timedelta(hours=5.4), "old": timedelta(days=2)}
    doubtful = {"question": "Q?", "answer": "A.", "token_logprobs": [-5.0]}
    records = [
        doubtful | {"id": key, "time": (clock.now - age).replace(tzinfo=None).isoformat()}
        for key, age in ages.items()
    ]

    with Receiver() as receiver:
        context = make_context(notify={"webhook_url": receiver.url})
        client_of(context).post("/v1/answers", json=records)

    with context.database.read() as connection:
        assert set(connection.scalars(select(outbox.c.answer_id))) == {"now", "delayed"}
