"""Retention works on sets of answers, beside writers who hold some of them."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from sidecar.privacy import expiring_text
from sidecar.store import answers
from tests.support.canary import places, retain
from tests.support.databases import on_postgres, on_sqlite, someone_waits
from tests.support.long_chats import LongChat
from tests.support.sending import stored
from tests.support.waiting import eventually


def post_chats(api, names, turns=3):
    records = [LongChat(name, turns).record(n) for name in names for n in range(turns)]
    api.post("/v1/answers", json=records).raise_for_status()


@pytest.mark.slow
@on_sqlite
def test_more_answers_take_no_more_statements_and_none_is_rewritten(context, api):
    with context.database.read() as connection:
        engine, statements = connection.engine, []
    event.listen(engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    counts = []
    for names in ("a", "bcdefgh"):
        post_chats(api, names)
        statements.clear()
        retain(context, days=31)
        retain(context, days=60)
        counts.append(len(statements))
        assert not [each for each in statements if each.startswith("UPDATE answers ")]
        assert (stored(api), places(context, "canary")) == ([], set())

    assert counts[0] == counts[1]


@pytest.mark.slow
@on_sqlite
def test_long_answers_go_in_smaller_batches(context, api, monkeypatch):
    monkeypatch.setattr(expiring_text, "_BYTES_AT_ONCE", 10_000)
    post_chats(api, "abcde", turns=1)
    context.clock.advance(days=31)

    with context.transaction() as tx:
        assert expiring_text.expire_text(tx)
    assert [each["text"] for each in stored(api)].count("removed") == 2

    retain(context)
    assert places(context, "canary") == set()


@on_sqlite
def test_long_answers_are_given_up_in_smaller_batches(context, api, monkeypatch):
    monkeypatch.setattr(answers, "_BYTES_AT_ONCE", 10_000)
    post_chats(api, "abcde", turns=1)
    with context.transaction() as tx:
        waiting = answers.lock(tx.connection, [f"{name}0" for name in "abcde"])
        answers.save(tx.connection, [replace(each, settle_by=tx.now) for each in waiting])

        assert len(answers.lock_overdue(tx.connection, tx.now + timedelta(seconds=1), 100)) == 2


@on_postgres
def test_text_that_a_writer_saves_as_it_expires_still_goes(context, api):
    post_chats(api, "a")
    with ThreadPoolExecutor(1) as pool:
        with context.transaction() as writer:
            held = answers.lock(writer.connection, ["a2"])
            retaining = pool.submit(retain, context, days=31)
            eventually(lambda: someone_waits(context))
            answers.save(writer.connection, held)
        retaining.result()

    assert places(context, "canary") == set()


@on_postgres
def test_a_writer_that_waited_for_retention_reads_no_text(context, api):
    post_chats(api, "a")
    context.clock.advance(days=31)

    def read():
        with context.transaction() as writer:
            return answers.lock(writer.connection, ["a2"])

    with ThreadPoolExecutor(1) as pool:
        with context.transaction() as tx:
            expiring_text.expire_text(tx)
            reading = pool.submit(read)
            eventually(lambda: someone_waits(context))
        [found] = reading.result()

    assert (found.turn.text_removed, found.turn.question, found.turn.request) == (True, None, None)
