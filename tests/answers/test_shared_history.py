"""Similar past runs and what is usual, through the intake and across replicas."""

import json
import random
from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace
from sqlalchemy import event
from typer.testing import CliRunner

from sidecar.answers.context import Context
from sidecar.answers.past import shared_history
from sidecar.cli.main import app
from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence, Vote
from sidecar.domain.turn import Turn
from sidecar.ingest.records import store_records
from sidecar.review.rescoring import rescore
from sidecar.signals import Run
from sidecar.store import answers, past_runs
from sidecar.store.rescoring import Scope
from sidecar.store.schema import migrate
from sidecar.store.stripping import EXPIRED, without_text
from sidecar.traces import checked_record
from tests.releases.save import RELEASES
from tests.releases.test_releases import restore
from tests.support.canary import retain
from tests.support.running import all_rows, client_of
from tests.support.sending import stored
from tests.support.shop import answer, codes, lookup, post, shop_record

QUESTION = "Where is my parcel with the garden chairs?"
SKIPPED = shop_record("skipped", QUESTION, "It is on its way.")


def looked_up(count, start=0, **fields):
    numbers = range(start, start + count)
    return [shop_record(f"a{n}", QUESTION, "It has shipped.", lookup(), **fields) for n in numbers]


def compared_with(context):
    """How many similar runs a reply that skips the tool is compared with, from three up."""
    [found] = post(context, SKIPPED, route="/v1/score")
    messages = [each["message"] for each in found["findings"] if each["code"] == "missing_call"]
    return int(messages[0].split(" of ")[1].split()[0]) if messages else 0


def stored_runs(context):
    return len(all_rows(context)["past_runs"])


def traffic(count, service="shop"):
    rng, records = random.Random(3), []
    for n in range(count):
        words = " ".join(rng.sample(["parcel", "chairs", "refund", "table", "lamp", "late"], 3))
        question = "That is wrong." if n % 9 == 8 else f"About my {words}?"
        tools = [lookup(error="timed out" if rng.random() < 0.3 else None)] * rng.randrange(3)
        reply = f"The total is ${rng.choice([148.75, 99.5])}."
        fields = {"service": service, "session_id": f"s{n // 3}"}
        records.append(shop_record(f"{service}-{99 - n}", question, reply, *tools, **fields))
    return records


def judged(found):
    return [(each["signals"], each["findings"], each["doubt"], each["flagged"]) for each in found]


@pytest.mark.slow
def test_a_batch_gives_what_its_answers_give_one_by_one(context, api):
    post(context, *traffic(30, "batch"))
    for record in traffic(30, "single"):
        api.post("/v1/answers", json=record).raise_for_status()

    batch, single = (
        [api.get(f"/v1/answers/{each['id']}").json() for each in traffic(30, service)]
        for service in ("batch", "single")
    )
    assert judged(batch) == judged(single)
    assert sum(each["signals"]["missing_calls"] is not None for each in batch) > 15


def test_scoring_a_repeat_and_a_refused_batch_add_nothing(context, api):
    post(context, *looked_up(4))
    post(context, *looked_up(4))
    post(context, *looked_up(3, start=10), route="/v1/score")
    conflict = looked_up(1)[0] | {"answer": "Another reply."}
    assert api.post("/v1/answers", json=[*looked_up(3, start=20), conflict]).status_code == 409

    assert (compared_with(context), stored_runs(context)) == (4, 4)


def test_replicas_and_restarts_share_the_runs(make_context, monkeypatch):
    monkeypatch.setattr(shared_history, "_RUNS_AT_ONCE", 2)
    one, other = make_context(), make_context()
    post(other, *looked_up(1))
    post(one, *looked_up(4, start=1))

    assert "missing_call" in codes(post(other, SKIPPED | {"id": "stored"})[0])

    restarted = make_context()
    assert [restarted.history.refresh() for _ in range(4)] == [True, True, True, False]
    assert compared_with(restarted) == compared_with(other) == 6


def test_a_change_that_commits_after_a_later_one_is_not_missed(postgres_url, clock, cleanup):
    slow, quick, reader = (Context(Settings(database=postgres_url), clock) for _ in range(3))
    for each in (slow, quick, reader):
        cleanup.callback(each.database.close)
    migrate(slow.database)
    post(quick, *looked_up(5))
    with slow.transaction() as tx:
        past_runs.forget(tx.connection, ["a0", "a1"], tx.now)
        post(quick, *looked_up(1, start=5))
        reader.history.refresh()
        assert compared_with(reader) == 6

    reader.history.refresh()
    assert compared_with(reader) == 4


def test_a_replica_that_missed_part_of_the_log_reads_everything_again(make_context, clock):
    active, away = make_context(), make_context()
    active.history.refresh()
    post(active, *looked_up(5))
    away.history.refresh()
    with active.transaction() as tx:
        past_runs.forget(tx.connection, ["a0"], tx.now)
    post(active, *looked_up(1, start=5))
    active.history.refresh()
    clock.advance(hours=1)
    active.history.refresh()
    assert len(all_rows(active)["history_changes"]) == 1

    away.history.refresh()
    assert compared_with(away) == 5


def test_a_removal_that_is_rolled_back_does_not_hide_the_next_change(make_context):
    one, other = make_context(), make_context()
    post(one, *looked_up(5))
    with pytest.raises(ZeroDivisionError), one.transaction() as tx:  # noqa: PT012
        past_runs.forget(tx.connection, ["no such answer"], tx.now)
        store_records(tx, [checked_record(looked_up(1, start=5)[0])])
        raise ZeroDivisionError
    with other.transaction() as tx:
        past_runs.forget(tx.connection, ["a0"], tx.now)

    one.history.refresh()
    assert compared_with(one) == 4


@pytest.mark.slow
@pytest.mark.parametrize("store_text", [True, False])
def test_erasure_and_age_reach_every_replica(make_context, clock, store_text):
    privacy = {"store_text": store_text, "keep_text": "2d"}
    holder, eraser = make_context(privacy=privacy), make_context(privacy=privacy)
    holder.history.refresh()
    post(holder, *looked_up(3))
    clock.advance(days=1)
    post(holder, *looked_up(4, start=3))
    assert (compared_with(holder), stored_runs(holder)) == (7, 7 * store_text)

    client_of(eraser).post("/v1/erasures", json={"answer_ids": ["a5"]}).raise_for_status()
    holder.history.refresh()
    assert (compared_with(holder), stored_runs(holder)) == (6, 6 * store_text)

    clock.advance(days=1, minutes=1)
    holder.history.refresh()
    assert (compared_with(holder), stored_runs(holder)) == (3, 3 * store_text)


@pytest.mark.parametrize("cause", ["erasure", "age"])
def test_a_turn_s_words_leave_the_runs_that_read_it(context, clock, cause):
    post(context, shop_record("first", QUESTION, "It has shipped.", lookup(), session_id="s"))
    clock.advance(days=20)
    post(context, shop_record("second", "And the lamp?", "That too.", session_id="s"), SKIPPED)
    assert stored_runs(context) == 3

    if cause == "erasure":
        client_of(context).post("/v1/erasures", json={"answer_ids": ["first"]}).raise_for_status()
    else:
        retain(context, days=11)
    context.history.refresh()

    assert stored_runs(context) == len(context.history.runs) == 1


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"history": {"max_runs_per_service": 3}}, 5),
        ({"history": {"max_runs": 4}}, 4),
        ({"privacy": {"store_text": False}}, 0),
    ],
)
def test_the_table_is_held_to_new_settings(make_context, clock, settings, kept):
    post(make_context(), *looked_up(2, service="bank"), *looked_up(6, start=2))
    context = make_context(**settings)

    context.history.refresh()
    clock.advance(minutes=1)
    context.history.refresh()

    assert stored_runs(context) == len(context.history.runs) == kept


def test_what_a_service_always_does_counts_for_less_on_every_replica(make_context):
    def failing(n):
        return shop_record(f"f{n}", "Hi", "Done.", lookup(error="timed out"), lookup())

    one, other = make_context(), make_context()
    [before] = post(other, failing("x"), route="/v1/score")
    found = post(one, *map(failing, range(60)))
    other.history.refresh()

    assert found[0]["doubt"] == before["doubt"] > found[30]["doubt"] > found[-1]["doubt"]
    for context in (other, make_context()):
        [now] = post(context, failing("x"), route="/v1/score")
        assert now["doubt"] == pytest.approx(found[-1]["doubt"], abs=0.01)


def test_a_batch_takes_no_more_statements_for_more_answers(context):
    statements = []
    post(context, *(shop_record(f"a{n}", "Hello.", "Hi.", session_id=f"s{n}") for n in range(30)))
    event.listen(context.database._engine, "before_cursor_execute", lambda *_: statements.append(1))

    def count(numbers):
        statements.clear()
        turn = ("That is wrong.", "Sorry.")
        post(context, *(shop_record(f"b{n}", *turn, session_id=f"s{n}") for n in numbers))
        return len(statements)

    assert count(range(2)) >= count(range(2, 30))


def test_resampling_leaves_the_free_signals_as_they_were(context):
    post(context, *looked_up(4), SKIPPED, *looked_up(4, start=4))
    with context.transaction() as tx:
        [old] = answers.lock(tx.connection, ["skipped"])
        new = tx.scorer.rescore(old, Evidence(votes=(Vote("a"), Vote("b"))))

    assert new.assessment.scores.ensemble_certainty is not None
    for name in ("signals", "findings", "unmeasured", "signal_log_odds", "signal_flags"):
        assert getattr(new.assessment, name) == getattr(old.assessment, name)


@pytest.mark.slow
def test_rescoring_gives_answers_with_no_signals_what_they_would_have_got(make_context, clock):
    context = make_context()
    records = [
        each | {"model": f"m{n % 2}", "time": str(clock() - timedelta(minutes=40 - n))}
        for n, each in enumerate(traffic(24))
    ]
    post(context, *records)
    live = [answer(context, each["id"]) for each in records]
    with context.transaction() as tx:
        for old in answers.lock(tx.connection, [each["id"] for each in records]):
            draft = tx.scorer.draft(*_as_sent(old), old.received_at)
            answers.save(tx.connection, [draft])
        tx.connection.execute(past_runs.past_runs.delete())
    upgraded = make_context()
    upgraded.history.refresh()

    def cut_off(progress):
        if progress.seen == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rescore(make_context(), Scope(), batch=5, report=cut_off)
    rescore(make_context(), Scope(), batch=5)

    assert judged(answer(context, each["id"]) for each in records) == judged(live)
    upgraded.history.refresh()
    assert stored_runs(context) == len(upgraded.history.runs) == 24

    rescore(make_context(), Scope(model="m1"), batch=5)
    again = [answer(context, each["id"]) for each in records]
    assert [each["signals"] for each in again] == [each["signals"] for each in live]


@pytest.mark.slow
@pytest.mark.empty_database
def test_a_released_database_gets_signals_and_doubts_even_where_text_is_gone(
    database_url, make_context, clock
):
    replies = restore(min(RELEASES.iterdir()), database_url)
    clock.now = datetime.fromisoformat(replies["/v1/answers/queued"]["time"]) + timedelta(minutes=1)
    context = make_context()
    with context.transaction() as tx:
        [old] = answers.lock(tx.connection, [stored(client_of(context))[-1]["id"]])
        answers.save(tx.connection, [without_text(old, EXPIRED, tx.settings.privacy)])
    before = all_rows(context)

    done = rescore(context, Scope())

    found = [each for each in stored(client_of(context)) if each["status"] != "incomplete"]
    whole = [each for each in found if each["text"] != "removed"]
    assert (done.failed, len(found) > len(whole) > 1) == (0, True)
    assert all(each["doubt"] is not None for each in found)
    assert all(each["signals"]["failed_calls"] is not None for each in whole)
    worded = [
        each
        for each in whole
        if Run(Turn(id="", service="", question=each["question"])).sketch.request
    ]
    assert stored_runs(context) == len(worded) > 0
    assert all_rows(context)["outbox"] == before["outbox"]


def _as_sent(scored):
    return replace(scored.turn, next_message=None), scored.evidence


def test_a_file_is_its_own_past(tmp_path):
    told = shop_record("told", "Find my order.", "Found it.", lookup(), session_id="s")
    recalled = shop_record("recalled", "And its total?", "It is $148.75.", session_id="s")
    path = tmp_path / "runs.jsonl"
    path.write_text("\n".join(map(json.dumps, [*looked_up(4), SKIPPED, told, recalled])))

    result = CliRunner().invoke(app, ["score", "--json", str(path)], catch_exceptions=False)

    found = {each["id"]: each for each in map(json.loads, result.stdout.splitlines())}
    assert found["a0"]["signals"]["missing_calls"] is None
    assert "missing_call" in codes(found["skipped"])
    assert found["recalled"]["signals"]["unsupported_values"] == 0
