"""A database that is down, hangs, turns read-only, or has no room."""

import resource
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx
import psycopg
import pytest
from sqlalchemy import make_url, text

from sidecar.domain.errors import TooLargeError, UnavailableError
from sidecar.store.database import Database, lock
from sidecar.store.hang_watchdog import WatchedConnection
from tests.faults.freezing import frozen
from tests.faults.replica import Replica
from tests.support.otlp import as_protobuf, classifier_trace
from tests.support.records import iris_record
from tests.support.sending import stored
from tests.support.waiting import eventually


def client(cleanup, url):
    return cleanup.enter_context(httpx.Client(base_url=url, timeout=60))


def failing(api):
    return api.get("/readyz").json()["failing"]


def assert_writes_are_put_off(api):
    for reply in (
        api.post("/v1/traces", content=as_protobuf(classifier_trace().spans)),
        api.post("/v1/answers", json=iris_record("put off")),
        api.post("/v1/feedback", json={"answer_id": "put off", "correct": True}),
    ):
        assert (reply.status_code, reply.headers["retry-after"]) == (503, "5")


def test_a_backlog_stays_in_kafka_while_the_database_is_down(own_postgres, stream, cleanup):
    settings = {"database": own_postgres.url, **stream.settings}
    replica = cleanup.enter_context(Replica(["ingest", "api"], settings)).wait_until_ready()
    api = client(cleanup, replica.url)

    def produce(ids):
        """Each is half a megabyte, of white space so that the test stores little."""
        records = (
            f'{{"id": "{key}", "question": "Q", "answer": "A"{" " * 500_000}}}' for key in ids
        )
        stream.produce([record.encode() for record in records])

    def lag_is(count):
        lag = f'sidecar_consumer_lag_messages{{topic="{stream.topics["spans"]}"}} {count}.0'
        return lambda: lag in api.get("/metrics").text

    ids = [f"a{number}" for number in range(160)]
    own_postgres.stop()
    produce(ids[:40])
    eventually(lag_is(40), timeout=120, interval=0.5)
    paused = replica.megabytes()
    produce(ids[40:])
    eventually(lag_is(160), timeout=120, interval=0.5)

    assert replica.megabytes() - paused < 20  # Of the 60 MB that have come since.
    assert stream.uncommitted() == 160
    assert_writes_are_put_off(api)
    assert failing(api) == ["kafka", "database"]
    assert api.get("/healthz").status_code == 200

    own_postgres.start()
    stream.wait_until_committed()
    assert {answer["id"] for answer in stored(api)} == set(ids)
    eventually(replica.answers)


def test_a_database_that_hangs_is_given_up_on_until_it_answers(own_postgres, serve, cleanup):
    api = client(cleanup, serve(database=f"{own_postgres.url}?connect_timeout=2").url)
    api.post("/v1/answers", json=iris_record("before")).raise_for_status()

    def post(number):
        return api.post("/v1/answers", json=iris_record(f"during-{number}")).status_code

    # More requests than the service has threads or connections.
    with frozen(own_postgres), ThreadPoolExecutor(60) as pool:
        statuses = pool.map(post, range(60))
        assert failing(api) == ["database"]
        assert api.get("/healthz").status_code == 200
        assert set(statuses) == {503}
        assert_writes_are_put_off(api)
        assert "sidecar_database_up 0.0" in api.get("/metrics").text

    eventually(lambda: not failing(api))
    assert post("after") == 200
    assert {answer["id"] for answer in stored(api)} == {"before", "during-after"}


def test_a_slow_statement_is_not_taken_for_a_hang(postgres_url):
    with closing(Database(f"{postgres_url}?connect_timeout=2")) as database, database.read() as c:
        assert c.scalar(text("SELECT 7 FROM pg_sleep(2.6)")) == 7


class Proxy:
    """After `forget`, its open connections swallow all they are sent. New ones work."""

    def __init__(self, target):
        self._listener, self._target = socket.create_server(("127.0.0.1", 0)), target
        self.port = self._listener.getsockname()[1]
        self._sockets, self._forgotten = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def forget(self):
        self._forgotten.update(self._sockets)

    def close(self):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(self._target)
                self._sockets += ends
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._pump, args=pair, daemon=True).start()

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                if source not in self._forgotten:
                    sink.sendall(data)


def test_one_connection_that_a_proxy_has_lost_is_given_up(postgres_url, cleanup, monkeypatch):
    url = make_url(postgres_url)
    proxy = cleanup.enter_context(closing(Proxy((url.host, url.port or 5432))))
    through = url.set(host="127.0.0.1", port=proxy.port).render_as_string(hide_password=False)
    database = cleanup.enter_context(closing(Database(through)))

    def lose_it():
        with database.transaction() as connection:
            proxy.forget()
            with monkeypatch.context() as patch:
                patch.setattr(WatchedConnection, "longest_reply", 0.3)
                connection.execute(text("SELECT 1"))

    with pytest.raises(UnavailableError, match="no reply in"):
        lose_it()
    database.ping()


def test_a_replica_that_freezes_in_a_transaction_loses_its_locks(postgres_url, cleanup):
    impatient = f"{postgres_url}?options=-c%20idle_in_transaction_session_timeout%3D300"
    stuck, other = (cleanup.enter_context(closing(Database(u))) for u in (impatient, postgres_url))

    def freeze_while_the_other_waits():
        with stuck.transaction() as first, other.transaction() as second:
            lock(first, "trace", ["t"])
            lock(second, "trace", ["t"])
            assert second.scalar(text("SHOW idle_in_transaction_session_timeout")) == "1min"

    with pytest.raises(UnavailableError):
        freeze_while_the_other_waits()
    stuck.ping()


def test_a_standby_puts_writes_off_until_it_is_promoted(postgres, postgres_url, serve, cleanup):
    api = client(cleanup, serve(database=postgres_url).url)
    name = make_url(postgres_url).database

    def set_read_only(value):
        with psycopg.connect(postgres, autocommit=True) as admin:
            admin.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
            sessions = f"FROM pg_stat_activity WHERE datname = '{name}'"
            if value == "on":
                admin.execute(f"SELECT pg_terminate_backend(pid) {sessions}")

    set_read_only("on")
    eventually(lambda: "read-only" in api.post("/v1/answers", json=iris_record()).text)
    assert_writes_are_put_off(api)
    assert failing(api) == ["database"]

    set_read_only("off")
    eventually(lambda: not failing(api))
    eventually(lambda: api.post("/v1/answers", json=iris_record()).is_success)


def test_a_row_that_can_never_be_indexed_is_not_taken_for_an_outage(postgres_url):
    random_text = "SELECT string_agg(md5(n::text), '') FROM generate_series(1, 400) n"

    def insert(database):
        with database.transaction() as connection:
            connection.execute(text("CREATE TABLE t (key text PRIMARY KEY)"))
            connection.execute(text(f"INSERT INTO t {random_text}"))

    with closing(Database(postgres_url)) as database, pytest.raises(TooLargeError):
        insert(database)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit")
@pytest.mark.slow
def test_a_full_disk_refuses_writes_and_loses_nothing_acknowledged(tmp_path, cleanup):
    """A limit on the size of its files makes writes fail part-way, as a full disk does."""
    settings = {"database": f"sqlite:///{tmp_path}/full.db"}
    replica = cleanup.enter_context(Replica(["ingest", "api"], settings)).wait_until_ready()
    api = client(cleanup, replica.url)

    def limit_files(size):
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.prlimit(replica.process.pid, resource.RLIMIT_FSIZE, (size or hard, hard))

    def post(number):
        return api.post("/v1/answers", json=iris_record(f"a{number}", question="word " * 4000))

    limit_files(1_000_000)
    replies = {f"a{number}": post(number) for number in range(30)}
    acknowledged = {key for key, reply in replies.items() if reply.is_success}

    assert {reply.status_code for reply in replies.values()} == {200, 503}
    assert replies["a29"].headers["retry-after"] == "5"
    assert failing(api) == failing(api) == ["database"]
    assert {answer["id"] for answer in stored(api)} == acknowledged

    limit_files(None)
    assert failing(api) == []
    assert post(29).is_success
    replica.kill()
    with closing(Database(settings["database"])) as database, database.read() as connection:
        assert set(connection.scalars(text("SELECT id FROM answers"))) == acknowledged | {"a29"}


def test_sqlites_own_report_of_a_full_disk_is_an_outage(tmp_path):
    def overfill(database):
        with database.transaction() as connection:
            connection.exec_driver_sql("PRAGMA max_page_count = 10")
            connection.exec_driver_sql("CREATE TABLE t AS SELECT zeroblob(100000)")

    with closing(Database(f"sqlite:///{tmp_path}/small.db")) as database:
        with pytest.raises(UnavailableError, match="disk is full"):
            overfill(database)
        with pytest.raises(UnavailableError, match="disk is full"):
            database.ping()
