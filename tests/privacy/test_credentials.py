import gzip
import itertools
import json
import logging
import os
import stat

import pytest
from kafka.record import MemoryRecordsBuilder
from msgspec.structs import replace
from typer.testing import CliRunner

from sidecar.answers.dead_letters.storing import store_dead_letters
from sidecar.cli.logs import SecretHider
from sidecar.cli.main import app
from sidecar.store.dead_letters import DeadLetter
from tests.support.canary import deliver, places
from tests.support.model_server import HttpError
from tests.support.otlp import Trace, as_json, as_protobuf, asks, returns, text
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import client_of
from tests.support.sending import send, stored

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

KEY = "sk-" + "canary7" * 7  # Protobuf writes its length as a digit.
ARGUMENTS = {"city": "Oslo", "password": "canary77", "headers": {"Authorization": "Basic canary"}}
RESULT = {"url": "https://ada:canary@shop.example/", "note": "canary77 works", "max_tokens": 9}
HIDDEN = "[redacted secret]"


def traced():
    trace, call = Trace(), asks(("c1", "fetch", ARGUMENTS))
    asked = text("user", f"Use {KEY}.")
    header = {"http.request.header.cookie": ["sid=canary"], "key": KEY}
    trace.chat([asked], call, header)
    trace.tool("fetch", ARGUMENTS, RESULT, "c1")
    trace.chat([asked, call, returns("c1", RESULT)], "I used canary77.")
    trace.root()
    return trace


def recorded(**fields):
    call = {"id": "c1", "function": {"name": "fetch", "arguments": json.dumps(ARGUMENTS)}}
    messages = [
        {"role": "user", "content": f"Use {KEY}."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps(RESULT)},
        {"role": "assistant", "content": "I used canary77."},
    ]
    return {"id": "a1", "messages": messages} | fields


@pytest.mark.slow
def test_no_credential_is_stored_by_default(context, api):
    for span in traced().spans:
        send(api, [span])
    record = recorded(tags={"api_key": "canary"}, samples=["I used canary77.", KEY], votes=[KEY])
    api.post("/v1/answers", json=record).raise_for_status()
    said = {"correct": False, "comment": f"It shows {KEY}", "true_label": KEY}
    api.post("/v1/feedback", json=[said | {"id": key} for key in ("a1", "later")])
    deliver(context, recorded(**{KEY: 1}), as_protobuf(traced().spans)[:-9])

    assert places(context, "canary") == set()
    first, second = stored(api)
    assert first["tools"] == second["tools"]
    assert (first["question"], first["answer"]) == (f"Use {HIDDEN}.", f"I used {HIDDEN}.")
    assert first["tools"][0]["arguments"]["city"] == "Oslo"
    assert first["tools"][0]["result"]["max_tokens"] == 9


@on_one_database
def test_scoring_alone_gives_what_would_be_stored(api, tmp_path):
    file = tmp_path / "trace.json"
    file.write_bytes(as_json(traced().spans))
    printed = CliRunner().invoke(app, ["score", str(file), "--json"]).stdout
    scored = api.post("/v1/score", json=recorded()).json()

    kept = api.post("/v1/answers", json=recorded()).json()

    for answer in (scored, json.loads(printed)):
        assert "canary" not in str(answer)
        assert all(
            answer[name] == kept[name] for name in ("question", "answer", "tools", "signals")
        )


@on_one_database
@pytest.mark.parametrize(
    ("privacy", "kept"),
    [
        ({"redact": ["email"], "redact_patterns": {"patient": r"P-\d{6}"}}, False),
        ({"redact": []}, False),
        ({"redact_credentials": False}, True),
    ],
)
def test_only_its_own_setting_switches_it_off(make_context, privacy, kept):
    context = make_context(privacy=privacy)

    client_of(context).post("/v1/answers", json=recorded()).raise_for_status()

    assert bool(places(context, "canary")) == kept


@on_one_database
def test_samples_that_differ_only_in_a_credential_stay_apart(api):
    record = iris_record(answer=KEY, samples=[KEY, KEY + "x"], votes=[KEY + "x", KEY, KEY])

    answer = api.post("/v1/answers", json=record).json()

    assert answer["ensemble"]["votes"] == {HIDDEN: 2, "[redacted secret 2]": 1}


@on_one_database
@pytest.mark.parametrize("encode", [as_protobuf, as_json])
def test_a_dead_letter_is_masked_and_can_still_be_replayed(make_context, encode):
    strict = make_context(ingest={"max_trace_parts": 2})
    deliver(strict, encode(traced().spans))
    assert places(strict, "Oslo") == {"dead_letters.payload"}
    assert places(strict, "canary") == set()
    api = client_of(make_context())
    [letter] = api.get("/v1/dead-letters").json()

    assert api.post(f"/v1/dead-letters/{letter['id']}/replay").json()["status"] == "stored"
    assert stored(api)[0]["tools"][0]["arguments"]["city"] == "Oslo"


@on_one_database
def test_a_payload_that_cannot_be_masked_is_kept_only_if_it_holds_no_credential(context, api):
    for word in (KEY, "nothing"):
        body = json.dumps({"note": word, "more": "x" * 100})
        deliver(context, gzip.compress(body.encode())[:-9], body[:-1].encode("utf-16"))

    kept = {(each["size"] > 0, each["altered"]) for each in api.get("/v1/dead-letters").json()}

    assert {(size, "redact_credentials" in (why or "")) for size, why in kept} == {
        (True, False),
        (False, True),
    }
    assert len(api.get("/v1/dead-letters").json()) == 4


def test_the_log_hides_a_credential_that_an_error_quotes():
    record = logging.LogRecord("sidecar", 40, "", 0, "the server said: bad key %s", (KEY,), None)

    assert SecretHider([]).format(record).endswith(f"bad key {HIDDEN}")


@pytest.mark.slow
@on_one_database
@pytest.mark.empty_database
def test_sqlites_files_are_for_their_owner_alone(make_context, tmp_path, cleanup):
    cleanup.callback(os.umask, os.umask(0))

    client_of(make_context()).post("/v1/answers", json=iris_record()).raise_for_status()

    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("sidecar.db*")}
    assert modes == dict.fromkeys(["sidecar.db", "sidecar.db-wal", "sidecar.db-shm"], 0o600)


@on_one_database
def test_a_key_that_a_model_server_quotes_is_not_stored(open_site):
    site = open_site()

    def refuse(_body):
        raise HttpError(401, f"Incorrect API key provided: {KEY}")

    site.server.before = refuse
    site.post("/v1/answers", replayable_record())
    site.run_worker()

    assert "401" in site.get("a1")["unavailable"]["semantic_entropy"]
    assert site.places("canary") == set()


@on_one_database
@pytest.mark.parametrize(("word", "kept"), [("nothing", True), (KEY, False), ("s-gone", False)])
def test_a_whole_batch_is_kept_unless_it_holds_a_key_or_an_erased_id(context, api, word, kept):
    api.post("/v1/erasures", json={"session_ids": ["s-gone"]}).raise_for_status()
    batch = MemoryRecordsBuilder(magic=2, compression_type=1, batch_size=10**6)
    batch.append(0, None, json.dumps({"note": "x" * 5000, "session_id": word}).encode(), [])
    batch.close()
    letter = DeadLetter("too large", bytes(batch.buffer()), context.clock(), kind="traces")

    with context.transaction() as tx:
        store_dead_letters(tx, [replace(letter, altered="a whole batch")])

    assert [each["size"] > 0 for each in api.get("/v1/dead-letters").json()] == [kept]


def logging_in(said):
    """Only the second call shows that the user's word is a password."""
    trace, asked = Trace(), text("user", said)
    find, login = asks(("c1", "find", {"name": "ada"})), asks(("c2", "login", ARGUMENTS))
    found = [asked, find, returns("c1", {"id": 1})]
    trace.chat([asked], find)
    trace.chat(found, login)
    trace.chat([*found, login, returns("c2", "ok")], "You are in.")
    return trace


@pytest.mark.slow
@pytest.mark.parametrize("said", ["Log in with canary77.", "canary77", f"Try (canary77), or {KEY}"])
def test_a_password_leaves_the_users_message_in_any_order_of_spans(context, api, said):
    for order in [*itertools.permutations(range(3)), None]:
        trace = logging_in(said)
        for batch in [[trace.spans[n]] for n in order] if order else [trace.spans]:
            send(api, batch)
        send(api, [trace.root()])

    assert places(context, "canary") == set()
    answers = stored(api)
    assert [(each["answer"], len(each["tools"])) for each in answers] == [("You are in.", 2)] * 7
    assert len({each["question"] for each in answers}) == 1


def test_a_file_hides_that_password_too_and_spares_an_earlier_message(tmp_path):
    trace, order = Trace(), text("user", "ORD-12345")
    trace.chat([order], "Your password?")
    history = [order, text("assistant", "Your password?"), text("user", "canary77")]
    find, login = asks(("c1", "find", {})), asks(("c2", "login", ARGUMENTS))
    trace.chat(history, find)
    trace.chat([*history, find, returns("c1", 1)], login)
    trace.chat([*history, find, returns("c1", 1), login, returns("c2", "ok")], "You are in.")
    trace.root()
    file = tmp_path / "trace.jsonl"
    file.write_bytes(b"\n".join(as_json([span]) for span in trace.spans))

    printed = CliRunner().invoke(app, ["score", str(file), "--json"]).stdout

    assert [json.loads(line)["question"] for line in printed.splitlines()] == ["ORD-12345", HIDDEN]
