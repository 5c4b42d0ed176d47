import json

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from tests.support.canary import Person, deliver, places, retain
from tests.support.otlp import Trace, as_protobuf, asks, text
from tests.support.records import iris_record
from tests.support.running import all_rows
from tests.support.sending import send, stored, sweep
from tests.support.shop import lookup, shop_record

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

ON_ROOT = {"session.id": "s-root", "user.id": "u-ada"}
EACH_ID = [
    {"session_ids": ["s-root"]},
    {"session_ids": ["s-call"]},
    {"user_ids": ["u-ada"]},
    {"session_ids": ["u-ada"]},
]


def erase(api, **ids):
    return api.post("/v1/erasures", json=ids).raise_for_status().json()


def chat(question="canary?", reply="Yes.", on_root=ON_ROOT):
    trace = Trace()
    trace.chat([text("user", question)], reply, {"gen_ai.conversation.id": "s-call"})
    trace.root(on_root)
    return trace


def rows_of(context, table):
    with context.database.read() as connection:
        return connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar()


@pytest.mark.slow
@pytest.mark.parametrize("ids", EACH_ID)
def test_every_id_of_a_trace_erases_it_and_what_comes_later(context, api, ids):
    closed, late_root, answered, unfinished = (
        *(chat() for _ in range(3)),
        chat(reply=asks(("c1", "lookup", {"q": "canary"}))),
    )
    send(api, [*closed.spans, late_root.spans[0]])
    sweep(context, hours=1)
    send(api, [late_root.spans[1], *answered.spans, *unfinished.spans])
    sweep(context, seconds=11)
    record = iris_record(question="canary?", session_id="s-call", user_id="u-ada")
    api.post("/v1/answers", json=[iris_record("kept"), *[record] * (ids != EACH_ID[0])])

    removed = erase(api, **ids)
    later = chat()
    for span in later.spans:
        send(api, [span])
        sweep(context, seconds=11)

    assert "not_found" not in removed
    assert [answer["id"] for answer in stored(api)] == ["kept"]
    assert (places(context, "canary"), rows_of(context, "subjects")) == (set(), 0)


def test_an_id_that_comes_before_the_model_call_erases_it_too(context, api):
    trace = chat()
    send(api, trace.spans[1:])
    erase(api, user_ids=["u-ada"])

    send(api, trace.spans[:1])
    sweep(context, hours=1)

    assert places(context, "canary", trace.id) == set()
    assert api.post("/v1/answers", json=iris_record(user_id="u-ada")).status_code == 410


@on_one_database
def test_a_dead_letter_is_found_by_a_user_id(context, api):
    deliver(context, as_protobuf(chat().spans[::-1])[:-9])

    assert erase(api, user_ids=["u-ada"]) == {
        "answers": 0,
        "labels": 0,
        "staged_traces": 0,
        "dead_letters": 1,
    }
    assert places(context, "canary") == set()


@on_one_database
def test_a_number_names_a_session_or_a_user_but_not_both(api):
    records = [iris_record("a", session_id="42"), iris_record("b", user_id="42")]
    api.post("/v1/answers", json=records).raise_for_status()

    erase(api, session_ids=["42"])
    again = api.post("/v1/erasures", json={"session_ids": ["42"]})

    assert [answer["id"] for answer in stored(api)] == ["b"]
    assert "ask to erase the user '42'" in again.json()["detail"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["session", "user", "trace and answer"])
def test_a_dry_run_changes_nothing_and_counts_what_the_erasure_then_removes(open_site, by):
    site = open_site()
    person = Person(site, "ada").plant()
    ids = {
        "session": {"session_ids": [person.session, "s-none"]},
        "user": {"user_ids": [person.user, "s-none"]},
        "trace and answer": {"trace_ids": person.traces, "answer_ids": [*person.records, "s-none"]},
    }[by]
    before = all_rows(site.context)

    counted = erase(site.api, **ids, dry_run=True)

    assert all_rows(site.context) == before
    assert (counted.pop("dry_run"), counted["not_found"]) == (True, ["s-none"])
    assert counted == erase(site.api, **ids)
    assert site.places(person.canary, person.user) == set()


def test_the_command_says_which_ids_lead_to_nothing(serve):
    service = serve()
    deliver(service.context, as_protobuf(chat().spans))

    def run(*options):
        return CliRunner().invoke(app, ["erase", *options, "--url", service.url]).output

    assert run("--user", "u-ada", "--session", "typo", "--dry-run") == (
        "Would erase 1 answer. Nothing is stored under 'typo'. "
        "This was a dry run, and nothing was changed.\n"
    )
    assert run("--session", "s-root").startswith("Erased 1 answer. Whatever")
    assert json.loads(run("--user", "u-ada", "--json"))["not_found"] == ["u-ada"]


def test_the_index_of_ids_lasts_as_long_as_what_it_leads_to(context, api):
    plain = Trace()
    plain.root({"user.id": "u-bob"})
    send(api, [*plain.spans, *chat().spans])
    sweep(context, hours=1)

    retain(context, seconds=1)
    assert rows_of(context, "subjects") == 3
    retain(context, days=31)
    assert erase(api, user_ids=["u-ada"], dry_run=True)["answers"] == 1
    retain(context, days=60)
    assert rows_of(context, "subjects") == 0


def test_erased_runs_are_no_neighbours_of_the_very_next_request(api):
    question = "Where is my parcel with the garden chairs?"
    past = [shop_record(f"a{n}", question, "It left.", lookup(), user_id="ada") for n in range(4)]
    api.post("/v1/answers", json=past).raise_for_status()

    def disagreement():
        scored = api.post("/v1/score", json=shop_record("new", question, "It is on its way."))
        return scored.json()["signals"]["call_disagreement"]

    assert disagreement() > 0
    api.post("/v1/erasures", json={"user_ids": ["ada"]}).raise_for_status()
    assert disagreement() is None
