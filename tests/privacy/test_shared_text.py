"""History and prompts are stored once, and go exactly when the last answer that has them does."""

import random

import pytest

from sidecar.parsing.records import read_record
from sidecar.store import answers
from sidecar.traces import turn_of
from tests.releases.save import RELEASES
from tests.releases.test_releases import restore
from tests.support.canary import cells, places, retain
from tests.support.databases import on_sqlite
from tests.support.long_chats import PROMPT, TOOLS, LongChat
from tests.support.records import iris_record
from tests.support.running import client_of
from tests.support.sending import send, stored, sweep

SHARED = (PROMPT, TOOLS[0]["description"])


def post(api, *records):
    for record in records:
        api.post("/v1/answers", json=record).raise_for_status()


def assert_whole(context, *records):
    with context.database.read() as connection:
        for record in records:
            found = answers.get(connection, record["id"]).turn
            assert found.request == turn_of(read_record(record)).request


def copies(context, *needles):
    kept = "".join(text for place, text in cells(context).items() if "staged" not in place)
    return [kept.count(needle.casefold()) for needle in needles]


@on_sqlite
@pytest.mark.parametrize("way", ["traces", "records", "shuffled", "dated prompt"])
def test_a_turn_is_stored_in_its_answer_and_once_for_all_that_follow(context, api, way):
    chat, order = LongChat("ada", 12, session=way in ("traces", "shuffled")), list(range(12))
    if way == "shuffled":
        random.Random(1).shuffle(order)
    for number in order:
        if way == "traces":
            send(api, chat.trace(number).spans)
        else:
            post(api, chat.record(number, PROMPT + (way == "dated prompt") * f" It is 9:{number}."))

    # The end of a history that is too short for a piece stays with the next answer as well.
    assert max(copies(context, *(text for turn in chat.turns for text in turn[::2]))) <= 3
    assert copies(context, *SHARED) == [12 if way == "dated prompt" else 1, 1]


@pytest.mark.slow
def test_erasure_takes_what_only_the_erased_had_and_harms_no_other_answer(context, api):
    ada, bob = LongChat("ada", 4), LongChat("bob", 4)
    twin = ada.record(2) | {"id": "twin", "session_id": "another"}
    post(api, *map(ada.record, range(4)), *map(bob.record, range(4)), twin)

    def erase(**ids):
        api.post("/v1/erasures", json=ids).raise_for_status()

    erase(session_ids=[ada.session])
    assert places(context, ada.canary(3)) == set()
    assert_whole(context, twin, *map(bob.record, range(4)))

    erase(answer_ids=["twin"])
    assert places(context, "ada-") == set()

    erase(answer_ids=["bob1"])
    assert places(context, bob.canary(1), bob.turns[1][1][0]["notes"]) == set()
    assert_whole(context, bob.record(0))
    assert api.get("/v1/answers/bob3").json()["question"] == bob.turns[3][0]

    erase(answer_ids=["bob0"])
    assert places(context, *SHARED) == set()


@pytest.mark.slow
@on_sqlite
def test_a_trace_that_comes_again_does_not_bring_back_an_erased_turn(context, api):
    chat = LongChat("ada", 3)
    first, *later = map(chat.trace, range(3))
    for trace in (first, *later):
        send(api, trace.spans)
    api.post("/v1/erasures", json={"trace_ids": [first.id]}).raise_for_status()

    for trace in later:
        send(api, trace.spans)

    assert (places(context, chat.canary(0)), len(stored(api))) == (set(), 2)


def test_history_lasts_as_long_as_the_last_request_that_repeated_it(context, api):
    chat = LongChat("ada", 6)
    post(api, *map(chat.record, range(3)))
    context.clock.advance(days=10)
    post(api, chat.record(3))
    context.clock.advance(days=10)
    post(api, last := chat.record(5, window=1))

    retain(context, days=11)
    assert_whole(context, chat.record(3), last)

    retain(context, days=10)
    assert places(context, *map(chat.canary, range(4))) == set()
    assert_whole(context, last)

    retain(context, days=10)
    assert places(context, "canary", *SHARED) == set()


@on_sqlite
def test_shared_text_leaves_sqlites_files(context, api, tmp_path):
    post(api, LongChat("ada", 4).record(3))
    with context.database.read() as connection:
        packed = "SELECT body FROM shared_texts UNION ALL SELECT body FROM answer_texts"
        samples = [body[40:60] for [body] in connection.exec_driver_sql(packed)]

    def found():
        files = b"".join(path.read_bytes() for path in tmp_path.glob("sidecar.db*"))
        return [each for each in samples if each in files]

    assert len(found()) > 3
    retain(context, days=31)
    assert found() == []


@pytest.mark.slow
@on_sqlite
def test_the_no_text_mode_drops_shared_text_as_its_answers_settle(make_context):
    context = make_context(privacy={"store_text": False})
    api, chat = client_of(context), LongChat("ada", 3)
    post(api, chat.record(2))
    assert places(context, "canary", *SHARED) == set()

    send(api, chat.trace(2).spans)
    sweep(context, seconds=11)
    retain(context)

    assert places(context, "canary", *SHARED) == set()


@on_sqlite
@pytest.mark.parametrize("at_first", [True, False])
def test_the_setting_for_class_names_counts_as_it_is_when_the_text_expires(make_context, at_first):
    post(client_of(make_context(privacy={"keep_class_names": at_first})), iris_record())
    context = make_context(privacy={"keep_class_names": not at_first})

    retain(context, days=31)

    assert bool(places(context, "versicolor", "virginica")) != at_first


def test_a_class_whose_name_is_a_sentence_goes_with_the_text(context, api):
    odds = {"probabilities": {"write to the canary today": 0.9, "other": 0.1}}
    post(api, iris_record(tools=[{"name": "classify", "result": odds}]))
    assert "answers.predicted_class" in places(context, "canary")

    retain(context, days=31)

    assert places(context, "canary") == set()


@pytest.mark.slow
@pytest.mark.empty_database
def test_an_upgraded_database_loses_its_text_and_keeps_its_scores(database_url, make_context):
    saved = restore(min(RELEASES.iterdir()), database_url)
    context = make_context()
    api = client_of(context)
    sweep(context, hours=1)
    before = stored(api)
    said = {text for a in before for text in (a["question"], a["answer"]) if len(text or "") > 12}
    assert saved["/v1/answers/queued"]["question"] in said
    with context.database.read() as connection:
        assert answers.get(connection, "queued").turn.request.messages

    retain(context, days=31)

    assert places(context, *said) == set()
    kept = ("id", "scores", "flagged", "label", "token_logprobs", "model", "request_model", "time")
    assert [[a[k] for k in kept] for a in stored(api)] == [[a[k] for k in kept] for a in before]
