"""Connections, transactions and locks, the same on PostgreSQL and SQLite."""

import hashlib
import math
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.store import failures
from sidecar.store.hang_watchdog import LONGEST_REPLY, HangWatchdog

_WAIT_SECONDS = 15
_OWNER_ONLY = 0o600
# By default PostgreSQL has room for about 6,400 locks, for all of its sessions together.
_MOST_LOCKS = 2000
# Else a replica that freezes or vanishes in a transaction would keep its locks for hours. It is
# set for each transaction, since a pooler such as PgBouncer may give each another session.
_LIMIT_IDLING = (
    "SELECT set_config('idle_in_transaction_session_timeout', '60s', true) "
    "WHERE current_setting('idle_in_transaction_session_timeout') = '0'"
)
# More than SQLite's cache holds, so that it reaches the disk without a commit.
_TRY_WRITING = "CREATE TABLE sidecar_room AS SELECT zeroblob(4000000)"
_URL_FORMS = "the database must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"


class Database:
    """Failures that may pass, such as an outage or a deadlock, raise `UnavailableError`."""

    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._watch: HangWatchdog | None
        self._engine, self._watch = (
            (_sqlite_engine(self.url), None) if self.is_sqlite else _postgres_engine(self.url)
        )
        self._was_full = False
        self._writer = threading.Lock()

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            if self._watch:
                self._watch.require_answer()
            with self._engine.connect() as connection:
                yield connection
        except failures.DATABASE_ERRORS as error:
            if failures.lacks_room(error):
                self._was_full = True
            if failures.state_of(error) == failures.READ_ONLY:
                self._engine.dispose()  # New connections may lead to the new primary.
            if foreseen := failures.explain(error):
                raise foreseen from error
            raise

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Commit when the block ends. On SQLite writers take turns, so never nest two."""
        with self._turn_to_write(), self.read() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection
            connection.commit()

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        if not self.is_sqlite:
            yield
            return
        # SQLite's own waiting polls, which lets a busy thread starve the others.
        if not self._writer.acquire(timeout=_WAIT_SECONDS):
            raise UnavailableError("the database is busy with other writes")
        try:
            yield
        finally:
            self._writer.release()

    @contextmanager
    def exclusive(self, duty: str) -> Iterator[bool]:
        """Say whether this replica got a duty, and keep others from it until the block ends."""
        if self.is_sqlite:
            yield True
            return
        with self.read() as connection:
            connection.execute(text("SET LOCAL idle_in_transaction_session_timeout = '10min'"))
            claim = text("SELECT pg_try_advisory_xact_lock(:key)")
            yield bool(connection.scalar(claim, {"key": _lock_key("duty", duty)}))

    def ping(self) -> None:
        """Raises `UnavailableError` unless the database answers and would take a write."""
        if self.is_sqlite and self._was_full:
            with self.transaction() as connection:
                connection.exec_driver_sql(_TRY_WRITING)
                connection.rollback()
            self._was_full = False
        with self.read() as connection:
            query = "SELECT 'off'" if self.is_sqlite else "SHOW transaction_read_only"
            read_only = connection.scalar(text(query)) == "on"
        if read_only:
            self._engine.dispose()
            raise UnavailableError("the database is unavailable: it is read-only")

    def empty_log(self, wait: float = _WAIT_SECONDS) -> None:
        """SQLite's files hold deleted rows until this is done.

        Writers stand still for as long as it waits for readers, at most `wait` seconds.
        """
        if not self.is_sqlite:
            return
        with self._turn_to_write(), self.read() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {wait * 1000:.0f}").close()
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {_WAIT_SECONDS * 1000}").close()

    def close(self) -> None:
        self._engine.dispose()


@contextmanager
def without_timeouts(connection: Connection) -> Iterator[None]:
    """Let statements take any time, as one that builds an index may."""
    if connection.dialect.name == "sqlite":
        yield
        return
    driver: Any = connection.connection.driver_connection
    driver.longest_reply = math.inf
    try:
        yield
    finally:
        driver.longest_reply = LONGEST_REPLY


def lock(connection: Connection, space: str, names: Iterable[str]) -> None:
    """Hold names until the transaction ends. Sorted, so that two callers cannot deadlock.

    For very many names it holds the whole space, which other callers share.
    """
    if connection.dialect.name == "sqlite":
        return
    keys = sorted({_lock_key(space, name) for name in names})
    whole = _lock_key("space", space)
    if len(keys) > _MOST_LOCKS:
        lock_space(connection, space)
    elif keys:
        query = (
            "SELECT count(CASE k WHEN :whole THEN pg_advisory_xact_lock_shared(k) "
            "ELSE pg_advisory_xact_lock(k) END) FROM unnest(CAST(:keys AS bigint[])) k"
        )
        # Written out, since the driver would look at the size of each number.
        array = f"{{{','.join(map(str, [whole, *keys]))}}}"
        connection.execute(text(query), {"whole": whole, "keys": array})


def lock_space(connection: Connection, space: str) -> None:
    """Hold every name of a space, and so wait for all who hold one now."""
    if connection.dialect.name != "sqlite":
        whole = _lock_key("space", space)
        connection.execute(text("SELECT pg_advisory_xact_lock(:whole)"), {"whole": whole})


def insert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that takes `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)


def _lock_key(space: str, name: str) -> int:
    hashed = hashlib.blake2b(f"{space}:{name}".encode(), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)


def _parse(address: str) -> URL:
    try:
        url = make_url(address)
    except (exc.ArgumentError, ValueError):
        raise SettingsError(_URL_FORMS) from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise SettingsError(_URL_FORMS)


def _postgres_engine(url: URL) -> tuple[Engine, HangWatchdog]:
    # Without these, a server that vanishes blocks its callers for many minutes.
    defaults = {
        "connect_timeout": "5",
        "tcp_user_timeout": "30000",
        "keepalives_idle": "15",
        "keepalives_interval": "5",
        "application_name": "sidecar",
        "client_encoding": "utf8",
    }
    engine = create_engine(
        url.set(query=defaults | dict(url.query)),
        pool_size=8,
        max_overflow=8,
        pool_timeout=_WAIT_SECONDS,
        pool_pre_ping=True,
        hide_parameters=True,  # They hold users' text, and errors are logged.
    )
    # A prepared look-up would keep the plan that it got while its table was small.
    watch = HangWatchdog(
        {**engine.dialect.create_connect_args(engine.url)[1], "prepare_threshold": None}
    )

    @event.listens_for(engine, "do_connect")
    def connect(*_arguments: object) -> object:
        return watch.connect()

    @event.listens_for(engine, "begin")
    def limit_idling(connection: Connection) -> None:
        connection.exec_driver_sql(_LIMIT_IDLING).close()

    return engine, watch


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
        pool_size=8,
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "do_connect")
    def create(*_arguments: object) -> None:
        """SQLite gives its `-wal` and `-shm` files the mode of this one."""
        with suppress(OSError):  # It is there already, or SQLite will say what is wrong.
            Path(url.database or "").resolve().touch(_OWNER_ONLY, exist_ok=False)

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        _switch_to_wal(connection)
        connection.execute(
            "PRAGMA synchronous = FULL"
        )  # An acknowledged write survives power loss.
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA secure_delete = ON")  # Deleted text is written over.

    return engine


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """When two processes switch a new file at once, SQLite refuses one without waiting."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
