"""Connections, transactions and locks, the same on PostgreSQL and SQLite."""

import hashlib
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from sidecar.domain.errors import SettingsError, TooLargeError, UnavailableError

_WAIT_SECONDS = 15
# By default PostgreSQL has room for about 6,400 locks, for all of its sessions together.
_MOST_LOCKS = 2000
# The drivers report these as they do an outage, but trying again would never end.
_TOO_MANY_VALUES = ("too many SQL variables", "number of parameters must be")
_URL_FORMS = "the database must be sqlite:///PATH or postgresql://USER:PASSWORD@HOST/NAME"


class Database:
    """Failures that may pass, such as an outage or a deadlock, raise `UnavailableError`."""

    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self.url) if self.is_sqlite else _postgres_engine(self.url)
        self._writer = threading.Lock()

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            if any(sign in cause for sign in _TOO_MANY_VALUES):
                raise TooLargeError(f"too much to store at once: {cause}") from error
            raise UnavailableError(f"the database is unavailable: {cause}") from error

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
            claim = text("SELECT pg_try_advisory_xact_lock(:key)")
            yield bool(connection.scalar(claim, {"key": _lock_key("duty", duty)}))

    def ping(self) -> None:
        with self.read() as connection:
            connection.execute(text("SELECT 1"))

    def close(self) -> None:
        self._engine.dispose()


def lock(connection: Connection, space: str, names: Iterable[str]) -> None:
    """Hold names until the transaction ends. Sorted, so that two callers cannot deadlock.

    For very many names it holds the whole space, which other callers share.
    """
    if connection.dialect.name == "sqlite":
        return
    keys = sorted({_lock_key(space, name) for name in names})
    whole = _lock_key("space", space)
    if len(keys) > _MOST_LOCKS:
        connection.execute(text("SELECT pg_advisory_xact_lock(:whole)"), {"whole": whole})
    elif keys:
        query = (
            "SELECT count(CASE k WHEN :whole THEN pg_advisory_xact_lock_shared(k) "
            "ELSE pg_advisory_xact_lock(k) END) FROM unnest(CAST(:keys AS bigint[])) k"
        )
        connection.execute(text(query), {"whole": whole, "keys": [whole, *keys]})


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


def _postgres_engine(url: URL) -> Engine:
    # Without these, a server that vanishes blocks its callers for many minutes.
    defaults = {
        "connect_timeout": "5",
        "tcp_user_timeout": "30000",
        "keepalives_idle": "15",
        "keepalives_interval": "5",
        "application_name": "sidecar",
        "client_encoding": "utf8",
    }
    return create_engine(
        url.set(query=defaults | dict(url.query)),
        pool_size=8,
        max_overflow=8,
        pool_timeout=_WAIT_SECONDS,
        pool_pre_ping=True,
        hide_parameters=True,  # They hold users' text, and errors are logged.
    )


def _sqlite_engine(url: URL) -> Engine:
    engine = create_engine(
        url,
        connect_args={"timeout": _WAIT_SECONDS, "isolation_level": None},
        pool_size=8,
        max_overflow=-1,
        hide_parameters=True,
    )

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _record: object) -> None:
        _switch_to_wal(connection)
        connection.execute(
            "PRAGMA synchronous = FULL"
        )  # An acknowledged write survives power loss.
        connection.execute("PRAGMA foreign_keys = ON")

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
