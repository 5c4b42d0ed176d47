"""Runs whose every model span repeats the whole history, and what staging keeps of them."""

import random
from collections import defaultdict

import msgspec
import pytest
from alembic import command
from sqlalchemy import column, table

from sidecar.config.settings import Settings
from sidecar.ingest import joining, staging
from sidecar.store import answers, schema
from sidecar.store.database import Database
from sidecar.store.tables import UtcTime
from sidecar.traces import assemble, read_payload
from tests.support.agent_runs import REPLY, TOOL_ENTROPY, AgentRun
from tests.support.canary import places
from tests.support.captures import AGENT_CAPTURES, CAPTURES, assert_matches
from tests.support.databases import on_sqlite
from tests.support.otlp import Trace, asks, classifier_trace, reshuffle, returns, text
from tests.support.running import all_rows, client_of
from tests.support.sending import send, send_bodies, stored, sweep


def long_run(seed=0, **options):
    """Long by its bytes from its first step on."""
    return AgentRun(8, seed, first_result_bytes=70_000, **options)


def post(api, exports):
    for body in exports:
        reply = api.post("/v1/traces", content=body)
        assert (reply.status_code, reply.content) == (200, b"")


def staged(context):
    rows = all_rows(context)
    return rows["staged_traces"] + rows["staged_spans"]


def assert_whole(context, exports):
    [expected] = assemble(read_payload(b"".join(exports)).parts)
    with context.database.read() as connection:
        turn = answers.get(connection, expected.id).turn
    assert msgspec.structs.replace(turn, outline=b"") == expected


@pytest.fixture
def assemblies(monkeypatch):
    """The number of spans in each trace that was assembled."""
    sizes = []
    monkeypatch.setattr(staging, "assemble", lambda p: sizes.append(len(p)) or assemble(p))
    return sizes


@pytest.mark.slow
def test_a_run_is_appended_and_assembled_once_and_leaves_only_its_answer(api, context, assemblies):
    *steps, end = run = list(long_run())
    written = set()
    for step in steps:
        post(api, [step])
        sweep(context, seconds=11)
        rows = set(all_rows(context)["staged_spans"])
        assert rows > written
        written = rows
    assert sum(row.count("Which iris species") for row in written) == 1
    assert stored(api) == []

    post(api, [end])

    [answer] = stored(api)
    assert answer["answer"] == REPLY
    assert answer["scores"]["tool_entropy"] == pytest.approx(TOOL_ENTROPY, abs=1e-4)
    assert (assemblies, staged(context)) == ([18], [])
    before = all_rows(context)
    post(api, run)
    assert all_rows(context) == before


@pytest.mark.parametrize("seed", range(2))
def test_a_run_in_any_order_gives_the_same_answer(api, context, assemblies, seed):
    run = list(long_run())
    post(api, random.Random(seed).sample(run, len(run)) if seed else run[::-1])
    sweep(context, seconds=11)

    assert_whole(context, run)
    assert (len(stored(api)), staged(context)) == (1, [])
    assert len(assemblies) <= 3


@on_sqlite
@pytest.mark.slow
@pytest.mark.parametrize("with_roots", [True, False])
def test_captures_in_any_order_give_the_same_turns_as_long_traces(
    make_context, monkeypatch, with_roots
):
    """A long trace is assembled only when a turn can have ended, which must miss no answer."""
    monkeypatch.setattr(joining, "SHORT_TRACE", 0)
    context, by_trace = make_context(), defaultdict(list)
    for body in (body for each in CAPTURES + AGENT_CAPTURES for body in each.bodies):
        for part in read_payload(body.data, body.signal).parts:
            by_trace[part.trace_id] += (
                [part] if part.relevant and (with_roots or not part.root) else []
            )
    parts = [part for each in by_trace.values() for part in each]
    random.Random(with_roots).shuffle(parts)

    for start in range(6):
        staging.store_parts(context, parts[start::6])
    sweep(context, seconds=11)

    turns = [turn for each in by_trace.values() for turn in assemble(each) if turn.replied]
    api = client_of(context)
    for turn in turns:
        named = {"trace_id": turn.trace_id}
        found = api.get("/v1/answers", params=named).json()["answers"]
        shown = [(each["answer"], len(each["steps"])) for each in found]
        is_twin = (
            sum(each.response_id == turn.response_id for each in turns) > 1 and turn.response_id
        )
        assert (turn.answer, len(turn.steps)) in shown or is_twin, turn.library
    assert len(turns) > 60


def test_a_late_span_revises_an_answer_whose_trace_is_not_staged(api, context):
    trace = classifier_trace()
    tool = trace.spans.pop(1)
    send(api, trace.spans)
    [first] = stored(api)
    assert (staged(context), first["steps"][1].get("start")) == ([], None)

    context.clock.advance(minutes=14)
    send(api, [trace.span("audit", {"user.id": "ada"})])
    context.clock.advance(minutes=14)
    send(api, [tool])

    [answer] = stored(api)
    assert (answer["id"], staged(context)) == (first["id"], [])
    assert answer["steps"][1]["start"]


@on_sqlite
@pytest.mark.parametrize("seed", range(6))
def test_a_call_traced_twice_gives_one_answer_whichever_spans_come_late(api, context, seed):
    [capture] = [c for c in CAPTURES if c.name == "openinference-langchain/double_instrumented"]
    send_bodies(api, reshuffle(capture.bodies, random.Random(seed), batches=30))
    sweep(context, minutes=16)
    assert_matches(stored(api), capture.expected)


def test_an_answer_that_gives_way_to_another_traces_view_hands_its_spans_back(api, context):
    question, call = text("user", "Which species?"), asks(("c1", "classify", {"x": 1}))
    same = {"gen_ai.response.id": "chatcmpl-one-response-traced-twice"}
    framework, client = Trace(), Trace()
    early = [framework.chat([question], call), framework.tool("classify", {"x": 1}, "iris", "c1")]
    for trace, more in ((framework, {}), (client, {"sidecar.answer.logprobs": [-0.1]})):
        trace.chat([question, call, returns("c1", "iris")], "An iris.", same | more, at=(50, 60))
        trace.root()
    send(api, framework.spans[2:], scope="framework")
    send(api, client.spans, scope="client")

    send(api, early, scope="framework")
    sweep(context, minutes=16)

    assert [(each["status"], each["answer"]) for each in stored(api)] == [("scored", "An iris.")]


@on_sqlite
@pytest.mark.parametrize("order", [1, -1])
def test_a_credential_that_only_one_step_shows_does_not_wait_in_another(api, context, order):
    secret, trace = "k3Jf9QzX7pLm2VbN8tRw", Trace()
    question = text("user", f"Use {secret} for it. " + "More words. " * 6000)
    call = asks(("c1", "log_in", {"password": secret}))
    trace.chat([question], asks(("c0", "look", {})))
    trace.chat([question], call)
    for span in trace.spans[::order]:
        send(api, [span])
    assert places(context, secret) == set()
    assert places(context, "More words") == {"staged_spans.texts"}


@on_sqlite
def test_a_run_past_the_limit_of_bytes_is_refused_by_name(make_context):
    context = make_context(ingest={"max_trace_bytes": 150_000})
    api = client_of(context)

    replies = [api.post("/v1/traces", content=body).content for body in long_run()]

    assert replies[:2] == [b""] * 2
    assert all(b"[ingest] max_trace_bytes" in reply for reply in replies[-3:])
    sweep(context, minutes=16)
    assert [answer["status"] for answer in stored(api)] == ["incomplete"]


@on_sqlite
@pytest.mark.parametrize("with_root", [True, False])
def test_runs_that_are_too_large_together_are_read_in_turn(api, context, monkeypatch, with_root):
    monkeypatch.setattr(staging, "_READ_FREELY", 50_000)
    monkeypatch.setattr(staging, "_READ_IN_TURN", 400_000)
    read, real = [], staging.traces.packs
    runs = [list(long_run(seed)) for seed in range(5)]
    post(api, (b"".join(run[:-1]) for run in runs))
    monkeypatch.setattr(
        staging.traces, "packs", lambda c, ids, **kw: read.append(len(ids)) or real(c, ids, **kw)
    )

    post(api, [b"".join(run[-1] for run in runs)] if with_root else [])
    sweep(context, minutes=16)

    assert (len(stored(api)), max(read)) == (5, 2)


@pytest.mark.slow
@pytest.mark.empty_database
def test_runs_that_waited_under_the_last_release_are_finished(database_url, make_context, clock):
    runs = [list(AgentRun(4, seed, first_result_bytes=200_000)) for seed in range(3)]
    old = table(
        "staged_traces",
        *map(column, ("trace_id", "waiting", "finished", "parts")),
        column("updated_at", UtcTime),
    )
    database = Database(Settings(database=database_url).database.get_secret_value())
    with database.transaction() as connection:
        command.upgrade(schema.alembic_config(connection), "0004")
        for run in runs:
            parts = read_payload(b"".join(run[:-1])).parts
            row = (parts[0].trace_id, True, False, msgspec.json.encode(parts), clock())
            connection.execute(old.insert().values(row))
    database.close()

    context = make_context(ingest={"max_trace_bytes": 500_000})
    post(client_of(context), [body for run in runs for body in run[-2:]])

    for run in runs:
        assert_whole(context, run)
