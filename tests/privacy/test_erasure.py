import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import httpx
import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.domain.errors import UnavailableError
from tests.support.canary import PLACES, Person, deliver, places, retain, trace_in
from tests.support.otlp import as_json, as_protobuf, classifier_trace
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import client_of, total
from tests.support.sending import send, stored, sweep
from tests.support.services.kafka import unique_name

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def erase(api, **ids):
    return api.post("/v1/erasures", json=ids).raise_for_status().json()


def letters(api):
    return api.get("/v1/dead-letters").json()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database_url", "by"),
    [("sqlite", "session"), ("postgres", "session"), ("postgres", "trace and answer")],
    indirect=["database_url"],
)
def test_nothing_of_a_person_is_left_and_all_of_another_is(open_site, tmp_path, by):
    site = open_site()
    bystander = Person(site, "bob").plant()
    site.run_worker()
    kept = site.places(bystander.canary), stored(site.api)
    person = Person(site, "ada").plant()
    site.api.get("/queue").raise_for_status()
    assert site.places(person.canary) == PLACES
    tables = {place.split(".")[0] for place in site.places(*person.ids)}
    assert tables >= {"jobs", "outbox", "aliases", "label_changes", "feedback"}
    ids = [*person.ids, *(a["id"] for a in stored(site.api) if a["session_id"] == person.session)]

    if by == "session":
        removed = erase(site.api, session_ids=[person.session])
    else:
        removed = erase(site.api, trace_ids=person.traces, answer_ids=person.records)

    assert removed == {"answers": 4, "labels": 4, "staged_traces": 1, "dead_letters": 2}
    assert site.places(person.canary, *ids) == set()
    assert (site.places(bystander.canary), stored(site.api)) == kept
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("sidecar.db*"))
    assert person.canary.encode() not in on_disk
    assert (bystander.canary.encode() in on_disk) == site.context.database.is_sqlite


@pytest.mark.slow
def test_what_comes_after_its_erasure_is_dropped_with_no_dead_letter(context, api):
    known, later = trace_in("s-1"), trace_in("s-1", question="canary?")
    send(api, [*known.spans, known.root()])
    [answer] = stored(api)
    erase(api, session_ids=["s-1"])

    send(api, [*known.spans, *later.spans, later.root()])
    record = iris_record("r1", session_id="s-1", question="canary?")
    deliver(context, [record, iris_record("kept")], as_protobuf(later.spans[:1]))
    names = [answer["id"], answer["response_id"], known.id.upper(), later.id, "r1"]
    labels = [{"id": name, "correct": True, "comment": "canary"} for name in names]
    deliver(context, labels, topic="sidecar_feedback")
    sweep(context, hours=1)

    assert api.post("/v1/answers", json=record).status_code == 410
    assert {each["status"] for each in api.post("/v1/feedback", json=labels).json()} == {"rejected"}
    assert ([answer["id"] for answer in stored(api)], letters(api)) == (["kept"], [])
    assert places(context, "canary", known.id, later.id) == set()
    assert total(context, "sidecar_removed_total", what="arrivals") == 4


def test_a_trace_that_names_its_session_late_loses_what_it_had_stored(context, api):
    trace = classifier_trace("canary?")
    late = trace.tool("log", {}, "done", attributes={"gen_ai.conversation.id": "s-1"})
    erase(api, session_ids=["s-1"])
    send(api, trace.spans[:-1])
    assert len(stored(api)) == 1

    send(api, [late])

    assert places(context, "canary", trace.id) == set()


def test_erasing_one_of_two_traces_of_the_same_call_erases_both(context, api):
    twins = [classifier_trace("canary?") for _ in range(2)]
    for scope, trace in zip(("one", "other"), twins, strict=True):
        spans = json.loads(json.dumps(trace.spans).replace(f"chatcmpl-{trace.id}", "chatcmpl-0"))
        send(api, spans, scope=scope)
    assert len(stored(api)) == 1
    assert "aliases.name" in places(context, *(trace.id for trace in twins))

    erase(api, trace_ids=[twins[1].id])
    send(api, twins[0].spans)

    assert places(context, "canary", *(trace.id for trace in twins)) == set()


@pytest.mark.slow
@on_one_database
def test_a_record_is_erased_without_the_others_that_link_to_its_trace(context, api):
    api.post("/v1/answers", json=[iris_record(name, trace_id="batch-7") for name in "ab"])
    retain(context, days=31)

    erase(api, answer_ids=["a"])

    assert [answer["id"] for answer in stored(api)] == ["b"]


@pytest.mark.slow
def test_what_a_model_writes_for_an_answer_erased_meanwhile_is_not_stored(open_site):
    site, once = open_site(), threading.Semaphore()
    site.post("/v1/answers", replayable_record(question="Which iris grows at the canary house?"))

    def erase_it(_body):
        if once.acquire(blocking=False):
            erase(site.api, answer_ids=["a1"])

    site.server.before = erase_it
    site.run_worker()

    assert site.server.asked("list")
    assert (site.places("canary"), stored(site.api)) == (set(), [])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_an_erasure_races_with_replicas_that_store_the_same_session(make_context):
    context = make_context()
    api, under_way = client_of(context), threading.Barrier(4)

    def store(replica, name):
        for n in range(12):
            if n == 3:
                under_way.wait(60)
            trace = trace_in("s-1", question="canary?")
            trace.root()
            record = iris_record(f"{name}{n}", session_id="s-1", question="canary?")
            until_done(deliver, replica, as_protobuf(trace.spans), record)

    def until_done(call, *arguments):
        while True:
            try:
                return call(*arguments)
            except UnavailableError:
                continue

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(store, make_context(), name) for name in "abc"]
        under_way.wait(60)
        removed = erase(api, session_ids=["s-1"])
        for writer in writers:
            writer.result()

    assert removed["answers"] >= 18
    assert places(context, "canary") == set()


@on_one_database
def test_a_dead_letter_loses_its_payload_if_it_may_hold_what_was_erased(context, api):
    trace, other = trace_in("s-1", question="canary?"), classifier_trace("bystander?")
    text = as_json(trace.spans)[:-1]
    forms = [text, text.decode().encode("utf-16"), as_protobuf(trace.spans)[:-1]]
    forms.append(gzip.compress(text)[:-9])
    deliver(context, *forms, as_protobuf(other.spans)[:-1])
    assert len(letters(api)) == 5

    assert erase(api, session_ids=["s-1"])["dead_letters"] == 4
    deliver(context, *forms, text[:-1])

    assert sorted(letter["size"] > 0 for letter in letters(api)) == [False] * 5 + [True]
    assert (places(context, "canary"), places(context, "bystander")) == (
        set(),
        {"dead_letters.payload"},
    )
    emptied = next(letter["id"] for letter in letters(api) if letter["altered"])
    assert "erased" in api.post(f"/v1/dead-letters/{emptied}/replay").json()["reason"]


def test_an_erased_trace_stays_away_when_kafka_is_read_again(stream, postgres_url, serve):
    gone, kept = classifier_trace("canary?"), classifier_trace()
    of_session = trace_in("s-1", question="canary?")
    of_session.root()
    mixed = as_protobuf([*gone.spans[:2], *kept.spans, *of_session.spans])
    stream.produce([mixed, as_json(gone.spans[2:]), as_protobuf(gone.spans)[:-1]], partition=0)
    stream.produce([{"trace_id": gone.id, "correct": True, "comment": "canary"}], "feedback")

    def read_from_the_start():
        stream.group = unique_name()
        settings = stream.settings | {"kafka_group": stream.group, "roles": ["ingest", "api"]}
        service = serve(database=postgres_url, **settings)
        stream.wait_until_committed()
        return service

    first = read_from_the_start()
    assert {"feedback.comment", "dead_letters.payload"} < places(first.context, "canary")
    options = ["--trace", gone.id, "--session", "s-1", "--url", first.url]
    said = CliRunner().invoke(app, ["erase", *options]).output
    assert said.startswith("Erased 2 answers, 1 label, 1 dead letter.")

    second = read_from_the_start()

    assert total(second.context, "sidecar_removed_total", what="arrivals") >= 2
    assert places(second.context, "canary", gone.id, of_session.id) == set()
    with httpx.Client(base_url=second.url, timeout=60) as api:
        assert [answer["trace_id"] for answer in stored(api)] == [kept.id]


@on_one_database
def test_a_request_that_names_nothing_or_is_misspelt_is_refused(api):
    for body, named in [
        ({}, "name what to erase"),
        ({"trace_id": "a"}, "unknown field `trace_id`"),
        ({"session_ids": [""]}, "session_ids[0]"),
        ({"trace_ids": ["a"] * 1001}, "1000"),
    ]:
        reply = api.post("/v1/erasures", json=body)
        assert (reply.status_code, named in reply.json()["detail"]) == (400, True), reply.text


@pytest.mark.slow
def test_an_id_of_another_kind_is_refused_and_nothing_is_erased_or_barred(api):
    trace = trace_in("s-1")
    trace.root()
    send(api, trace.spans)
    [answer] = stored(api)
    mistakes = [
        ({"answer_ids": [trace.id]}, f"the trace '{trace.id}'"),
        ({"trace_ids": [str(UUID(trace.id))]}, f"the trace '{trace.id}'"),
        ({"trace_ids": ["s-1"], "answer_ids": ["a1"]}, "the session 's-1'"),
        ({"session_ids": [answer["id"]]}, f"the answer '{answer['id']}'"),
    ]
    for ids, advice in mistakes:
        reply = api.post("/v1/erasures", json=ids)
        assert reply.is_client_error
        assert advice in reply.json()["detail"]

    api.post("/v1/answers", json=iris_record("a1")).raise_for_status()
    assert len(stored(api)) == 2
    assert erase(api, answer_ids=[trace.id], trace_ids=[trace.id])["answers"] == 1
