"""Importing from an API, and following it."""

import threading
from contextlib import closing
from datetime import timedelta

import pytest

from sidecar.ingest.importing.from_api import ApiImport
from sidecar.ingest.importing.storing import Importer, ImportOptions
from sidecar.platforms.langfuse import LangfuseApi
from sidecar.store import outbox
from tests.support.databases import on_sqlite
from tests.support.platforms import KEYS, OBSERVATIONS, ago, refund_rows, run_import, score_row
from tests.support.running import all_rows
from tests.support.sending import stored

pytestmark = on_sqlite


class Waits(threading.Event):
    """Notes each wait in place of waiting."""

    def __init__(self):
        super().__init__()
        self.seconds = []

    def wait(self, seconds):
        self.seconds.append(seconds)
        return self.is_set()


@pytest.fixture
def load(database_url, langfuse):
    return lambda *more: run_import("--from", "langfuse", "--database", database_url, *more)


@pytest.fixture
def start(make_context, langfuse, cleanup):
    """Each call is another run of the command with --follow."""

    def start():
        context = make_context(langfuse=langfuse.settings)
        context.importing = True
        api = cleanup.enter_context(closing(LangfuseApi(context.settings.langfuse, 30)))
        said, stop = [], Waits()
        importer = Importer(context, ImportOptions(), said.append)
        return (
            ApiImport(
                importer,
                api,
                ago(days=2).replace(hour=0, minute=0, second=0, microsecond=0),
                True,
                stop,
            ),
            said,
            stop,
        )

    return start


@pytest.mark.slow
def test_all_pages_are_read_and_a_trace_over_midnight_is_one_answer(load, langfuse, api, context):
    midnight = ago(days=3).replace(hour=0, minute=0, second=0, microsecond=0)
    langfuse.observations = [
        *refund_rows("long", midnight - timedelta(minutes=30), minutes=60, sessionId="s1"),
        *(row for n in range(3) for row in refund_rows(f"t{n}", ago(hours=n + 1))),
        *refund_rows("judge", ago(hours=1), environment="langfuse-llm-as-a-judge"),
    ]
    langfuse.scores = [score_row("long", "correct", False, ago(hours=1), authorUserId="ann")]
    since = f"{ago(days=4):%Y-%m-%d}"

    status, said = load("--since", since)
    before = all_rows(context)
    load("--since", since)

    found = {answer["trace_id"]: answer for answer in stored(api)}
    assert (status, sorted(found), len(stored(api))) == (0, ["long", "t0", "t1", "t2"], 4), said
    assert (found["long"]["label"], found["long"]["session_id"]) == (False, "s1")
    assert found["long"]["steps"][0]["start"] is not None
    assert all_rows(context) == before


def test_an_empty_project_says_so(load):
    assert load() == (0, "No traces found. Check the project, or pass an earlier --since.\n")


def test_a_wrong_key_is_named_at_once_and_never_shown(load, langfuse, monkeypatch):
    monkeypatch.setenv("LANGFUSE_SECRET_KEY", "sk-lf-wrong")
    status, said = load()
    assert (status, len(langfuse.requests), "sk-lf" in said) == (1, 1, False)
    assert "answered 401 Unauthorized; check [langfuse] public_key and secret_key" in said

    monkeypatch.delenv("LANGFUSE_SECRET_KEY")
    assert "set LANGFUSE_SECRET_KEY" in load()[1]
    assert KEYS["secret_key"] not in said


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ((200, b"<html>", {}), "did not answer as its API does"),
        ((302, b"", {"Location": "/sign-in"}), "check [langfuse] url"),
        ((400, {"message": "bad fields"}, {}), "bad fields"),
        ((200, {"data": [], "meta": {"cursor": "a"}}, {}), "the same page again"),
    ],
)
def test_a_server_that_is_not_the_api_is_named(reply, message, load, langfuse):
    langfuse.interrupt = lambda *_: reply
    status, said = load()
    assert (status, message in said) == (1, True), said


def test_a_429_is_waited_out_and_a_bad_row_costs_no_other(start, langfuse, api):
    langfuse.observations = refund_rows("t1", ago(hours=1)) + refund_rows("t2", ago(hours=1))
    langfuse.observations[0]["endTime"] = "soon"
    refusals = [(503, b"", {}), (429, b"", {"Retry-After": "17"})]
    langfuse.interrupt = lambda _, __, query, ___: "cursor" in query and refusals and refusals.pop()
    reading, said, waits = start()

    reading.import_history(lambda *_: None)

    assert (waits.seconds, len(stored(api))) == ([17, 2], 2)
    assert "answered 429 Too Many Requests; trying again in 17 s" in said[0]
    assert said[2:] == [
        "Langfuse, row t1-root: 'soon' is not a time of the form 2026-01-31 23:59:59"
    ]


@pytest.mark.slow
def test_a_failed_run_resumes_at_the_day_that_it_reached(load, langfuse, api):
    langfuse.observations = refund_rows("old", ago(days=20)) + refund_rows("new", ago(hours=2))
    recent = ago(hours=2).isoformat()
    langfuse.interrupt = lambda _, path, query, __: (
        path == OBSERVATIONS and query["toStartTime"] > recent and (401, b"", {})
    )
    assert (load()[0], len(stored(api))) == (1, 1)
    langfuse.interrupt, langfuse.requests = lambda *_: None, []

    status, said = load()

    assert (status, "resuming from" in said, len(stored(api))) == (0, True, 2)
    assert langfuse.requests[0][2]["fromStartTime"] > ago(days=20).isoformat()


@pytest.mark.slow
def test_what_follows_history_is_live_also_when_late_or_after_a_restart(
    start, langfuse, context, clock, api
):
    def notified():
        with context.database.read() as connection:
            return outbox.backlog(connection, "webhook").depth

    with context.transaction() as tx:
        outbox.serve(tx.connection, "webhook", tx.now)
    langfuse.observations = refund_rows("history", ago(minutes=5))
    reading, said, _ = start()
    reading.import_history(lambda *_: None)
    reading.poll()
    assert (len(stored(api)), notified()) == (1, 0)

    langfuse.observations += refund_rows("live", clock.now) + refund_rows("slow", ago(minutes=9))
    langfuse.scores = [score_row("live", "sidecar.flagged", True, clock.now, "API")]
    clock.advance(seconds=30)
    reading.poll()
    said.clear()
    reading.poll()
    assert (len(stored(api)), notified(), said) == (2, 1, [])
    clock.advance(minutes=5)
    reading.poll()
    assert (len(stored(api)), notified()) == (3, 2)

    langfuse.observations += refund_rows("meanwhile", clock.now + timedelta(minutes=1))
    clock.advance(minutes=40)
    reading, _, _ = start()
    reading.poll()
    assert (reading.resumed.following, len(stored(api)), notified()) == (True, 4, 3)
    assert all_rows(context)["feedback"] == all_rows(context)["sent_signals"] == []


@pytest.mark.slow
def test_following_goes_on_through_an_outage(start, langfuse, clock, api):
    reading, said, stop = start()
    reading.import_history(lambda *_: None)
    langfuse.observations = refund_rows("live", clock.now)
    clock.advance(seconds=30)
    langfuse.interrupt = lambda *_: (502, b"", {}) if len(said) < 10 else stop.set()

    reading.follow(timedelta(seconds=30))

    assert (30 in stop.seconds[:-1], len(stored(api))) == (True, 1)
