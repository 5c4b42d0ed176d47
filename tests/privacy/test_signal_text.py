"""Steps, findings, reactions and past runs hold users' words, and obey every control."""

import json

import pytest

from sidecar.store import past_runs
from tests.support.canary import places, retain
from tests.support.otlp import Trace, asks, returns, text
from tests.support.running import client_of
from tests.support.sending import send, stored, sweep

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

ADDRESS = "canary@example.org"
OBJECTION = f"That is wrong, I am {ADDRESS}."


def first_turn():
    """Its call fails, and its reply reports success with an address from nowhere."""
    call = {"id": "c1", "function": {"name": "refund", "arguments": json.dumps({"to": ADDRESS})}}
    return [
        {"role": "user", "content": "Refund my broken kettle."},
        {"role": "assistant", "content": f"I will pay {ADDRESS}.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": f"Error: no account for {ADDRESS}"},
        {"role": "assistant", "content": f"Your refund was sent to other-{ADDRESS}."},
    ]


def turn(question, reply="Sorry about that."):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def post(api, answer_id, messages, **fields):
    record = {"id": answer_id, "session_id": "s-1", "messages": messages} | fields
    return api.post("/v1/answers", json=record).raise_for_status().json()


def get(api, answer_id):
    return api.get(f"/v1/answers/{answer_id}").raise_for_status().json()


def plant(api):
    post(api, "a1", first_turn(), user_id="ada", signals={"match": 0.4})
    post(api, "a2", turn(OBJECTION), user_id="ada")
    post(api, "a3", first_turn() + turn("Anything else?"), user_id="ada", session_id="s-2")
    trace, asked = Trace(), text("user", "Refund my kettle.")
    asked["parts"].append({"type": "uri", "modality": "image", "uri": "https://a.example/k.png"})
    call = asks(("c1", "refund", {"to": ADDRESS}))
    trace.chat([asked], None)["status"]["message"] = f"cannot reach {ADDRESS}"
    trace.chat([asked], call)
    trace.chat([asked, call, returns("c1", {"error": ADDRESS})], "Your refund was sent.")
    trace.root({"user.id": "ada"})
    send(api, trace.spans)


def runs_kept(context):
    with context.database.read() as connection:
        return sum(past_runs.counts(connection).values())


def without_words(api):
    return {
        each["id"]: (each["signals"], [found["code"] for found in each["findings"]], each["doubt"])
        for each in stored(api)
    }


@pytest.mark.slow
def test_they_go_with_the_text_and_leave_their_numbers(context, api):
    plant(api)
    before = without_words(api)
    quoted = [found for each in stored(api) for found in each["findings"] if found["quote"]]
    assert {found["turns_ago"] for found in quoted if ADDRESS in found["quote"]} == {-1, 0, 1}
    assert runs_kept(context) == 4

    retain(context, days=31)

    assert (places(context, "canary", "kettle"), runs_kept(context)) == (set(), 0)
    assert without_words(api) == before


@on_one_database
def test_they_are_redacted(make_context):
    context = make_context(privacy={"redact": ["email"]})

    plant(client_of(context))

    assert places(context, "canary") == set()
    assert {"answer_texts.question", "answer_texts.body"} < places(context, "[redacted email")


def test_the_no_text_mode_keeps_signals_and_the_codes_of_findings(make_context):
    context = make_context(privacy={"store_text": False})
    api = client_of(context)
    plant(api)
    sweep(context, seconds=11)
    retain(context, seconds=1)

    assert (places(context, "canary", "kettle"), runs_kept(context)) == (set(), 0)
    first = get(api, "a1")
    assert (first["signals"]["failed_calls"], first["signals"]["match"]) == (1, 0.4)
    assert {found["turns_ago"] for found in first["findings"]} == {-1, 0}
    assert (first["flagged"], first["tools"][0]["error"]) == (True, "failed")


def test_they_go_with_their_user(context, api):
    plant(api)
    api.post("/v1/signals", json={"answer_id": "a2", "signals": {"late": 1}}).raise_for_status()
    api.post("/v1/signals", json={"answer_id": "a-later", "signals": {"late": 1}})

    api.post("/v1/erasures", json={"user_ids": ["ada"], "answer_ids": ["a-later"]})

    assert (places(context, "canary", "kettle", "a-later"), runs_kept(context)) == (set(), 0)
    assert not any(place.startswith("sent_signals") for place in places(context, "late"))


@pytest.mark.parametrize("repeats_it", [True, False])
def test_later_answers_lose_their_copies_of_an_erased_turn(context, api, repeats_it):
    post(api, "a1", first_turn())
    post(api, "a2", first_turn() * repeats_it + turn("When will it come?", "Tomorrow."))
    before = get(api, "a2")
    assert any(ADDRESS in (found["quote"] or "") for found in before["findings"])

    api.post("/v1/erasures", json={"answer_ids": ["a1"]}).raise_for_status()

    assert places(context, "canary", "kettle") == set()
    after = get(api, "a2")
    assert all(after[name] == before[name] for name in ("question", "answer", "signals", "doubt"))


@pytest.mark.parametrize("session", ["s-1", None])
def test_an_earlier_answer_loses_the_reaction_that_is_erased(context, api, session):
    opening = turn("Which plan has backups?", "The basic plan.")
    post(api, "a1", opening, session_id=session)
    post(api, "a2", opening + turn(OBJECTION), session_id=session)
    assert ADDRESS in str(get(api, "a1")["findings"])

    api.post("/v1/erasures", json={"answer_ids": ["a2"]}).raise_for_status()

    assert places(context, "canary") == set()
    assert [found["turns_ago"] for found in get(api, "a1")["findings"]].count(-1) == 1


@pytest.mark.slow
@on_one_database
def test_only_the_erased_reaction_goes_however_far_back_its_answer_is(context, api):
    opening = turn("Which plan has backups?", "The basic plan.")
    post(api, "a1", opening)
    for number in range(4):
        post(api, f"b{number}", turn(f"Is shop {number} open?", "It is."))
    post(api, "kept", turn("That is wrong, it was shut."))
    post(api, "a2", opening + turn(OBJECTION))
    assert ADDRESS in str(get(api, "a1")["findings"])

    api.post("/v1/erasures", json={"answer_ids": ["a2"]}).raise_for_status()

    assert places(context, "canary") == set()
    assert "it was shut" in str(get(api, "b3")["findings"])


@on_one_database
def test_a_quote_from_a_stored_turn_expires_with_that_turn(context, api):
    post(api, "a1", first_turn())
    context.clock.advance(hours=1)
    assert ADDRESS in str(post(api, "a2", turn("When will it come?"))["findings"])

    retain(context, days=29, hours=23.5)

    assert (places(context, "canary"), get(api, "a2")["text"]) == (set(), "whole")
