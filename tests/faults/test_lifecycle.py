"""Starting, stopping, and what the probes say in between."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import psycopg
import pytest

from sidecar import loop
from sidecar.domain.errors import SettingsError, SidecarError
from sidecar.ingest.sweeper import Sweeper
from sidecar.store.database import Database
from sidecar.store.schema import VERSION_TABLE, migrate
from tests.faults.replica import Replica, get
from tests.support.records import iris_record
from tests.support.running import total
from tests.support.waiting import eventually

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'answers'::regclass"


def test_sigterm_finishes_the_batch_and_the_request_in_hand(postgres_url, stream, cleanup):
    settings = {"database": postgres_url, **stream.settings}
    replica = cleanup.enter_context(Replica(["ingest"], settings)).wait_until_ready()

    with ThreadPoolExecutor(1) as pool, psycopg.connect(postgres_url) as blocker:
        blocker.execute("LOCK TABLE answers IN SHARE MODE")
        stream.produce([iris_record("from Kafka")])
        # Of another service, or it would wait for the first one's row of shared reasons.
        url, record = f"{replica.url}/v1/answers", iris_record("over HTTP") | {"service": "other"}
        request = pool.submit(httpx.post, url, json=record, timeout=60)
        writers = f"{WAITING} AND mode = 'RowExclusiveLock'"
        eventually(lambda: blocker.execute(writers).fetchone() == (2,))
        replica.process.terminate()
        eventually(lambda: "stopping" in replica.log.read_text())
        blocker.commit()

        assert replica.process.wait(60) == 0
        assert request.result().status_code == 200
        assert set(blocker.execute("SELECT id FROM answers")) == {("from Kafka",), ("over HTTP",)}
    assert stream.uncommitted() == 0


def test_a_database_from_a_newer_release_is_refused_with_every_byte_in_place(tmp_path, serve):
    path = tmp_path / "newer.db"
    with closing(Database(f"sqlite:///{path}")) as database:
        migrate(database)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
    before = path.read_bytes()

    with pytest.raises(SettingsError, match="schema 9999, from a newer release"):
        serve(database=f"sqlite:///{path}")

    assert path.read_bytes() == before


def test_it_waits_unready_for_postgres_and_still_fails_on_what_waiting_cannot_mend(
    own_postgres, serve
):
    def url(name, user="postgres"):
        return f"postgresql://{user}@{own_postgres.address}/{name}"

    with psycopg.connect(own_postgres.url, autocommit=True) as admin:
        admin.execute("CREATE DATABASE newer")
    with psycopg.connect(url("newer")) as admin:
        admin.execute(f"CREATE TABLE {VERSION_TABLE} AS SELECT '9999' AS version_num")
    rules = own_postgres.folder / "data/pg_hba.conf"
    rules.write_text("host all guest 127.0.0.1/32 scram-sha-256\n" + rules.read_text())
    own_postgres.stop()
    mistakes = {
        "from a newer release": url("newer"),
        "password authentication failed": url("postgres", "guest:wrong"),
        '"typo" does not exist': url("typo"),
    }
    service = serve(database=own_postgres.url)
    doomed = {cause: serve(database=database) for cause, database in mistakes.items()}

    assert probes(service) == [(200, None), (503, ["database"])]
    assert "sidecar_database_up 0" in get(f"{service.url}/metrics").text
    put_off = httpx.post(f"{service.url}/v1/answers", json=iris_record())
    assert (put_off.status_code, put_off.headers["retry-after"]) == (503, "5")

    own_postgres.start()
    eventually(lambda: probes(service) == [(200, None), (200, [])])
    httpx.post(f"{service.url}/v1/answers", json=iris_record()).raise_for_status()
    eventually(lambda: total(service.context, "sidecar_task_up", task="sweeper") == 1)
    for cause, other in doomed.items():
        with pytest.raises(SidecarError, match=cause):
            other.wait()
        with pytest.raises(SidecarError, match=cause):
            serve(database=mistakes[cause])


def test_it_starts_on_a_read_only_database_and_serves_reads(postgres_url, serve):
    with closing(Database(postgres_url)) as database:
        migrate(database)
    service = serve(database=f"{postgres_url}?options=-cdefault_transaction_read_only%3Don")

    assert get(f"{service.url}/v1/answers").json()["answers"] == []
    assert probes(service) == [(200, None), (503, ["database"])]


def probes(service):
    replies = (get(service.url + path) for path in ("/healthz", "/readyz"))
    return [(reply.status_code, reply.json().get("failing")) for reply in replies]


def test_a_task_that_has_died_fails_both_probes(serve, monkeypatch, caplog):
    def die(_self):
        raise SystemExit

    monkeypatch.setattr(Sweeper, "step", die)
    service = serve()

    eventually(lambda: probes(service) == [(503, ["sweeper"])] * 2)
    assert total(service.context, "sidecar_task_up", task="sweeper") == 0
    assert "sweeper has died" in caplog.text


def test_a_task_that_is_stuck_fails_both_probes_until_it_moves(serve, monkeypatch, cleanup):
    moves = threading.Event()
    monkeypatch.setattr(loop, "STUCK_AFTER", 1.5)
    monkeypatch.setattr(Sweeper, "step", lambda _self: not moves.wait())
    service = serve(roles=["api"])
    cleanup.callback(moves.set)

    eventually(lambda: probes(service) == [(503, ["sweeper"])] * 2)
    moves.set()
    eventually(lambda: probes(service) == [(200, None), (200, [])])


def test_a_task_that_fails_and_tries_again_shows_only_in_the_metrics(serve, monkeypatch):
    monkeypatch.setattr(Sweeper, "step", lambda _self: 1 / 0)
    service = serve()

    eventually(lambda: total(service.context, "sidecar_task_up", task="calibrations") == 1)
    assert total(service.context, "sidecar_task_up", task="sweeper") == 0
    assert probes(service) == [(200, None), (200, [])]
