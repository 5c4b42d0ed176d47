"""Says whose fault a database error is, which decides between trying again and giving up."""

import sqlite3

import psycopg
from sqlalchemy import exc

from sidecar.domain.errors import DeadlockError, SidecarError, TooLargeError, UnavailableError

DATABASE_ERRORS = (exc.DBAPIError, exc.TimeoutError, psycopg.Error, sqlite3.Error)
READ_ONLY = "25006"

_OUTAGES = (
    *(psycopg.OperationalError, psycopg.InterfaceError),
    *(sqlite3.OperationalError, sqlite3.InterfaceError),
    exc.TimeoutError,
)
# These are not the input's fault either. A 500 would make an OTLP client drop its spans.
_SET_UP = {
    READ_ONLY,  # A standby, as after a failover.
    "25P03",  # The server ended a transaction that stood idle.
    "42501",  # A right was revoked.
    "42P01",  # A table or a column is missing, as during a restore.
    "42703",
}
# The drivers report these as they do an outage, but trying again would never end.
_TOO_MANY_VALUES = ("too many SQL variables", "number of parameters must be")
_PAST_A_LIMIT = "54"
_DEADLOCK = "40P01"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)


def explain(error: Exception) -> SidecarError | None:
    """None for an error that is not foreseen."""
    cause = str(_original(error)).strip().partition("\n")[0]
    state = state_of(error)
    if state.startswith(_PAST_A_LIMIT) or any(sign in cause for sign in _TOO_MANY_VALUES):
        return TooLargeError(f"too much to store at once: {cause}")
    if state == _DEADLOCK:
        return DeadlockError(f"the database is unavailable: {cause}")
    if isinstance(_original(error), _OUTAGES) or state in _SET_UP:
        return UnavailableError(f"the database is unavailable: {cause}")
    return None


def state_of(error: Exception) -> str:
    """PostgreSQL's code for the error; empty when it has none."""
    return getattr(_original(error), "sqlstate", None) or ""


def lacks_room(error: Exception) -> bool:
    """SQLite reports a quota, or a full disk under its shared memory, as an I/O error."""
    return getattr(_original(error), "sqlite_errorcode", 0) & 0xFF in _NO_ROOM


def _original(error: Exception) -> Exception:
    return getattr(error, "orig", None) or error
