"""Earlier turns, the user's reaction, and notifying a mistake once."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import permutations

import pytest
from sqlalchemy import select

from sidecar.answers.context import Context
from sidecar.answers.conversations.rechecks import run_rechecks
from sidecar.config.settings import Settings
from sidecar.ingest.records import store_records
from sidecar.store import answers, jobs
from sidecar.store.tables import answers as answers_table
from sidecar.traces import checked_record
from tests.support.otlp import Trace, text
from tests.support.replayable import replayable_record
from tests.support.running import all_rows, client_of, total
from tests.support.sending import send, stored
from tests.support.services.server import free_port
from tests.support.shop import (
    HOOK,
    answer,
    chat_record,
    codes,
    lookup,
    notified,
    post,
    said,
    shop_record,
)

ASKED = ("When does the shop open?", "We open in the morning.")
OBJECTION = ("No, that is wrong.", "Sorry about the confusion.")
THANKS = ("Thank you.", "You are welcome.")


@pytest.fixture
def context(make_context):
    return make_context(**HOOK)


@pytest.fixture
def replicas(make_context):
    one = make_context(**HOOK)
    if one.database.is_sqlite:
        pytest.skip("SQLite's writers take turns")
    return one, make_context(**HOOK)


@pytest.fixture
def timed(clock):
    """Gives records times that are a second apart."""
    start = clock() - timedelta(minutes=5)
    return lambda *records: [
        record | {"time": str(start + timedelta(seconds=n))} for n, record in enumerate(records)
    ]


def session(*turns, name="s"):
    return [shop_record(f"{name}{n}", *turn, session_id=name) for n, turn in enumerate(turns)]


def chat(*turns, name="s", **fields):
    texts = [each for turn in turns for each in turn]
    return [
        chat_record(f"{name}{n}", said(*texts[: 2 * n + 2]), **fields) for n in range(len(turns))
    ]


def settle_looks(context):
    for _ in range(2):
        context.clock.advance(seconds=1)
        run_rechecks(context)


FOUND = ("Find my order.", "I found it.", lookup())
RECALLED = (
    "What was its total?",
    "It was $148.75.",
    lookup({"status": "shipped"}, name="get_status"),
)
RECALL = session(FOUND, THANKS, ("Is it raining?", "I cannot tell."), RECALLED)


def unsupported(found):
    return found["signals"]["unsupported_values"]


def test_a_value_from_three_turns_ago_is_supported_in_its_own_session_and_service(context):
    post(context, *RECALL[:3])
    last = RECALL[3]
    elsewhere = [last | {"id": "x", "session_id": "other"}, last | {"id": "y", "service": "bank"}]

    for route in ("/v1/score", "/v1/answers"):
        assert list(map(unsupported, post(context, last, *elsewhere, route=route))) == [0, 1, 1]


@pytest.mark.parametrize("route", ["/v1/score", "/v1/answers"])
def test_turns_of_the_same_batch_count(context, route):
    assert unsupported(post(context, *RECALL, route=route)[-1]) == 0


def test_a_history_without_its_tool_results_is_filled_in(context):
    post(context, RECALL[0])
    [found] = post(context, chat_record("b", said(*FOUND[:2], *RECALLED[:2]), session_id="s"))
    assert unsupported(found) == 0


def test_a_turn_that_overtook_its_source_is_cleared_when_that_comes(context, timed):
    first, second = timed(*session(FOUND, RECALLED))
    assert unsupported(post(context, second)[0]) == 1

    post(context, first)

    assert unsupported(answer(context, "s1")) == 0
    assert total(context, "sidecar_answers_total") == 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"history": {"earlier_turns": 2}}, 1),
        ({"history": {"earlier_bytes": 50}}, None),
        ({"privacy": {"store_text": False}}, None),
    ],
)
def test_earlier_turns_are_bounded_and_unread_ones_accuse_nothing(make_context, settings, expected):
    context = make_context(**settings)
    post(context, *RECALL[:3])
    assert unsupported(post(context, RECALL[3])[0]) == expected


def test_a_token_that_may_only_ingest_reads_no_stored_turn(make_context):
    token, admin = "i" * 32, "a" * 32
    api = client_of(make_context(token=admin, tokens={"ingest": [token]}))
    failed = ("Refund me.", "Done.", lookup(error="card 77 of Ada Byron is blocked"))
    first, second = session(failed, THANKS)

    def reply(route, record, secret):
        headers = {"Authorization": f"Bearer {secret}"}
        return api.post(route, json=record, headers=headers).raise_for_status()

    reply("/v1/answers", first, token)
    for route in ("/v1/score", "/v1/answers"):
        assert "Ada Byron" in reply(route, second, admin).text
        assert codes(reply(route, second, token).json())
        assert "Ada Byron" not in reply(route, second, token).text


WAYS = {
    "session": session,
    "messages": chat,
    "both": lambda *turns, name="s": chat(*turns, name=name, session_id=name),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_objection_flags_the_earlier_answer_once(context, way):
    first, second = WAYS[way](ASKED, OBJECTION)
    [before] = post(context, first)
    client_of(context).post("/v1/feedback", json={"answer_id": "s0", "correct": True})

    post(context, second)
    post(context, first, second)
    settle_looks(context)

    after = answer(context, "s0")
    assert (before["flagged"], after["flagged"], after["label"]) == (False, True, True)
    assert after["doubt"] > before["doubt"]
    assert [(f["code"], f["quote"], f["turns_ago"]) for f in after["findings"]] == [
        ("user_objected", OBJECTION[0], -1)
    ]
    assert notified(context) == ["s0"]
    assert total(context, "sidecar_flagged_total") == 1 + answer(context, "s1")["flagged"]
    with context.database.read() as connection:
        first_flags = connection.execute(select(*answers_table.c["id", "first_flag"]))
        assert dict(first_flags.all()) == {"s0": 1, "s1": None}


@pytest.mark.slow
@pytest.mark.parametrize("way", WAYS)
def test_the_reaction_finds_its_turn_in_any_order_and_batching(context, timed, way):
    api = client_of(context)
    for number, order in enumerate(permutations(range(3))):
        for together in (True, False):
            name = f"c{number}{together}"
            greeting = (f"Hello from {name}.", "Hello.")
            records = timed(*WAYS[way](greeting, (ASKED[0], name), OBJECTION, name=name))
            ordered = [records[n] for n in order]
            for batch in [ordered] if together else ordered:
                api.post("/v1/answers", json=batch).raise_for_status()

    objected = {
        each["id"]
        for each in stored(api)
        if any(finding["turns_ago"] < 0 for finding in each["findings"])
    }
    assert objected == {f"c{n}{together}1" for n in range(6) for together in (True, False)}


def test_thanks_and_other_sessions_revise_nothing(context):
    post(context, *session(ASKED), *session(OBJECTION, name="other"))
    before = answer(context, "s0")
    post(context, session(ASKED, THANKS)[1])
    assert answer(context, "s0") == before
    assert not before["findings"]


def test_an_exchange_that_two_users_had_is_not_guessed_between(context):
    post(context, *chat(ASKED), *chat(ASKED, name="twin"))
    post(context, chat(ASKED, OBJECTION)[1])
    assert [codes(answer(context, key)) for key in ("s0", "twin0")] == [[], []]


@pytest.mark.parametrize(
    ("records", "code"),
    [
        (session(ASKED, OBJECTION), "user_objected"),
        (chat(ASKED, OBJECTION), "user_objected"),
        (chat(ASKED, ASKED), "user_asked_again"),
    ],
)
def test_an_answer_without_text_is_flagged_and_gains_none(make_context, records, code):
    context = make_context(privacy={"store_text": False}, **HOOK)
    for record in records:
        post(context, record)

    assert (codes(answer(context, "s0")), notified(context)) == ([code], ["s0"])
    rows = str(all_rows(context))
    assert OBJECTION[0] not in rows
    assert ASKED[0] not in rows


def test_an_answer_that_awaits_its_job_keeps_it(make_context, model_server):
    settings = {"backends": [model_server.backend()], "resample": {"when": "always"}}
    context = make_context(**settings | HOOK)
    [waiting] = post(context, replayable_record("waits", session_id="s"))
    with context.database.read() as connection:
        job = jobs.find(connection, "waits")

    post(context, shop_record("no", *OBJECTION, session_id="s", service=waiting["service"]))

    after = answer(context, "waits")
    assert (after["status"], codes(after)[0]) == ("resampling", "user_objected")
    assert "waits" not in notified(context)
    with context.database.read() as connection:
        assert jobs.find(connection, "waits") == job


def traced(question, reply, start):
    trace = Trace(start=start)
    trace.chat([text("user", question)], reply, {"gen_ai.conversation.id": "s"}, at=(50, 60))
    return trace


def test_a_late_span_keeps_the_reaction_and_the_team_s_signals(context, clock):
    api, start = client_of(context), int(clock().timestamp() - 60) * 10**9
    first, second = traced(*ASKED, start), traced(*OBJECTION, start + 10**10)
    late = first.tool("get_hours", {}, {"opens": "morning"}, at=(10, 20))
    for trace in (first, second):
        trace.root()
        send(api, [span for span in trace.spans if span is not late])
    api.post("/v1/signals", json={"trace_id": first.id, "signals": {"mood": 2}}).raise_for_status()

    send(api, [late])

    [found] = [each for each in stored(api) if each["trace_id"] == first.id]
    assert (len(found["tools"]), codes(found), found["signals"]["mood"]) == (
        1,
        ["user_objected"],
        2,
    )
    assert notified(context) == [found["id"]]
    assert len(all_rows(context)["past_runs"]) == 2


def test_calls_that_run_side_by_side_do_not_ask_again(context, clock):
    api, start = client_of(context), int(clock().timestamp() - 60) * 10**9
    for offset in (0, 10**6):
        trace = traced(*ASKED, start + offset)
        trace.root()
        send(api, trace.spans)
    assert [codes(each) for each in stored(api)] == [[], []]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("slow", [0, 1])
def test_turns_that_two_replicas_store_at_once_find_each_other(replicas, timed, way, slow):
    one, other = replicas
    post(one, shop_record("opens the group", *THANKS))
    records = timed(*WAYS[way](ASKED, OBJECTION))
    with one.transaction() as tx:
        store_records(tx, [checked_record(records[slow])])
        post(other, records[1 - slow])
        settle_looks(other)
    assert not codes(answer(one, "s0"))

    settle_looks(one)

    assert codes(answer(one, "s0")) == ["user_objected"]
    assert notified(one).count("s0") == 1
    assert not all_rows(one)["second_looks"]


def test_a_locked_answer_holds_nothing_up_and_is_revised_later(replicas):
    one, other = replicas
    first, second = session(ASKED, OBJECTION)
    post(one, first)
    with ThreadPoolExecutor(1) as pool, one.transaction() as tx:
        answers.lock(tx.connection, ["s0"])
        pool.submit(post, other, second).result(timeout=30)
        settle_looks(other)

    settle_looks(other)

    assert codes(answer(one, "s0")) == ["user_objected"]


def refund_chat(*later, **fields):
    """A first turn that reports a refund which failed, and then these."""
    call = {"id": "c", "type": "function", "function": {"name": "refund", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Refund my order."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Error: timed out"},
        {"role": "assistant", "content": "Your refund of $40.25 was sent."},
    ]
    records = [chat_record("s0", messages, **fields)]
    for number, turn in enumerate(later, 1):
        messages = messages + said(*turn)
        records.append(chat_record(f"s{number}", messages, **fields))
    return records


@pytest.mark.parametrize("fields", [{}, {"session_id": "s"}])
@pytest.mark.parametrize("together", [True, False])
def test_an_earlier_mistake_flags_later_answers_but_is_notified_once(context, fields, together):
    invented = ("And the postage?", "The postage was $7.35.")
    records = refund_chat(THANKS, ("Goodbye.", "Goodbye."), invented, **fields)
    for batch in [records] if together else [[each] for each in records]:
        post(context, *batch)

    assert [answer(context, f"s{n}")["flagged"] for n in range(4)] == [True] * 4
    assert notified(context) == ["s0", "s3"]
    assert total(context, "sidecar_flagged_total") == 4


@pytest.mark.parametrize("first", ["never stored", "too old to notify"])
def test_a_mistake_that_nobody_heard_of_is_notified_with_the_next_answer(context, clock, first):
    records = refund_chat(THANKS, ("Goodbye.", "Goodbye."), session_id="s")
    if first == "too old to notify":
        post(context, records[0] | {"time": str(clock() - timedelta(hours=20))})
    post(context, records[1])
    post(context, records[2])
    assert notified(context) == ["s1"]


def test_a_withheld_answer_is_notified_when_the_user_objects_to_it(context):
    records = refund_chat(ASKED, OBJECTION, session_id="s")
    post(context, *records[:2])
    assert notified(context) == ["s0"]

    post(context, records[2])

    assert notified(context) == ["s0", "s1"]
    assert total(context, "sidecar_flagged_total") == 3


def test_a_question_to_the_user_or_the_same_missing_call_is_no_news(context):
    asked = "Where is my parcel with the garden chairs?"
    post(context, *(shop_record(f"a{n}", asked, "It has shipped.", lookup()) for n in range(30)))
    first = (asked, "It has shipped, and the postage was $7.35.", lookup({"a": 1}, name="search"))

    post(context, *session(first, ("My parcel?", "Which chairs do you mean?")))

    later = answer(context, "s1")
    assert later["flagged"]
    assert {"asked_back", "missing_call"} <= set(codes(later))
    assert notified(context) == ["s0"]


def test_busy_replicas_lose_no_reaction_and_never_deadlock(replicas, timed, monkeypatch):
    monkeypatch.setattr("sidecar.answers.conversations.rechecks._BYTES_AT_ONCE", 500)
    names = [f"c{n}-" for n in range(12)]
    records = timed(*(r for name in names for r in session(FOUND, RECALLED, OBJECTION, name=name)))
    random.Random(5).shuffle(records)
    batches = [records[start : start + 3] for start in range(0, len(records), 3)]

    def store(number):
        with replicas[number % 2].transaction() as tx:
            store_records(tx, list(map(checked_record, batches[number])))
        run_rechecks(replicas[number % 2])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store, range(len(batches))))
    for _ in range(3):
        settle_looks(replicas[0])

    found = {each["id"]: each for each in stored(client_of(replicas[0]))}
    for name in names:
        reactions = [
            [each["code"] for each in found[f"{name}{n}"]["findings"] if each["turns_ago"] < 0]
            for n in range(3)
        ]
        assert reactions == [[], ["user_objected"], []]
        assert unsupported(found[f"{name}1"]) == 0


def test_scoring_goes_on_while_the_database_is_down():
    context = Context(Settings(database=f"postgresql://nobody@127.0.0.1:{free_port()}/none"))
    failed = ("Refund me.", "Your refund was sent.", lookup(name="refund", error="timed out"))

    recalled, wrong = post(context, RECALL[3], *session(failed, name="t"), route="/v1/score")

    assert (unsupported(recalled), recalled["flagged"], wrong["flagged"]) == (None, False, True)


def test_a_reaction_moves_on_when_several_turns_come_between(context, timed):
    first, *between, last = timed(*session(ASKED, THANKS, FOUND, RECALLED, OBJECTION))
    post(context, first, last)
    assert answer(context, "s0")["flagged"]

    post(context, *between)

    assert (answer(context, "s0")["flagged"], codes(answer(context, "s0"))) == (False, [])
    assert codes(answer(context, "s3")) == ["user_objected"]


def test_a_reaction_that_was_placed_while_its_turn_was_being_stored_moves_on(replicas, timed):
    one, other = replicas
    first, second, third = timed(*session(THANKS, ASKED, OBJECTION))
    post(one, first)
    with one.transaction() as tx:
        store_records(tx, [checked_record(third)])
        post(other, second)
        settle_looks(other)

    settle_looks(one)

    assert [codes(answer(one, key)) for key in ("s0", "s1")] == [[], ["user_objected"]]


@pytest.mark.parametrize(("minutes", "expected"), [(1, ["user_objected"]), (60, [])])
def test_an_objection_waits_only_briefly_for_a_turn_with_no_time(context, minutes, expected):
    first, second = chat(ASKED, OBJECTION)
    post(context, second)
    context.clock.advance(minutes=minutes)
    assert codes(post(context, first)[0]) == expected
