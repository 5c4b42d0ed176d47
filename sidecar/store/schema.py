"""Brings a database to this release's schema."""

import importlib
import pkgutil
import re
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, MetaData, exc

from sidecar import store
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.store import tables
from sidecar.store.database import Database, lock, without_timeouts

# Our own name, since the database may be shared with another Alembic project.
VERSION_TABLE = "sidecar_version"
# libpq gives a failed connection no code. What is not named here is taken to be an outage.
_REFUSAL = re.compile(
    "authentication failed|no password supplied|does not exist|pg_hba.conf|permission denied"
    "|not permitted to log in|certificate|does not support SSL|invalid .*(option|value)"
)


def declared_schema() -> MetaData:
    """Every table, from whichever module of the store declares it."""
    for module in pkgutil.iter_modules(store.__path__):
        importlib.import_module(f"{store.__name__}.{module.name}")
    return tables.metadata


def alembic_config(connection: Connection | None = None) -> Config:
    package = Path(__file__).parents[1]
    shipped = package / "_migrations"
    scripts = shipped if shipped.is_dir() else package.parent / "migrations"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config


def known_versions() -> list[str]:
    """Newest first."""
    scripts = ScriptDirectory.from_config(alembic_config())
    return [script.revision for script in scripts.walk_revisions()]


def current_version(connection: Connection) -> str | None:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return context.get_current_revision()


def migrate(database: Database) -> str:
    """Upgrade in one transaction, one replica at a time, and give the version reached."""
    known = known_versions()
    try:
        with database.transaction() as connection, without_timeouts(connection):
            lock(connection, "duty", ["migrate"])
            _refuse_newer(database, current_version(connection), known)
            command.upgrade(alembic_config(connection), "head")
    except exc.DatabaseError as error:
        raise SettingsError(f"cannot migrate {database}: {error.orig}") from error
    return known[0]


def may_pass(database: Database, error: UnavailableError) -> bool:
    """Whether waiting can mend a failure to migrate, as it cannot a wrong password or path."""
    return not database.is_sqlite and not _REFUSAL.search(str(error))


def create_or_require_current(database: Database) -> None:
    """For a command that may be the first to use a database, or may work beside a service."""
    try:
        with database.read() as connection:
            is_new = current_version(connection) is None
    except exc.DatabaseError as error:
        raise SettingsError(f"cannot read {database}: {error.orig}") from error
    if is_new:
        migrate(database)
    require_current(database)


def require_current(database: Database) -> None:
    """For commands that work beside a running service, and so must not migrate under it."""
    # Connecting to SQLite would create the file.
    if database.is_sqlite and not Path(database.url.database or "").is_file():
        raise SettingsError(f"there is no database at {database}; pass --database")
    known = known_versions()
    try:
        with database.read() as connection:
            version = current_version(connection)
    except exc.DatabaseError as error:
        raise SettingsError(f"cannot read {database}: {error.orig}") from error
    _refuse_newer(database, version, known)
    if version != known[0]:
        raise SettingsError(f"{database} is not at this release's schema; run `sidecar migrate`")


def _refuse_newer(database: Database, version: str | None, known: list[str]) -> None:
    if version is not None and version not in known:
        raise SettingsError(
            f"{database} has schema {version}, from a newer release; this one knows up to "
            f"{known[0]}. Upgrade the sidecar. The database was not changed."
        )
