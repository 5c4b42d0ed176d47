"""A database for each test: a copy of one that was migrated once for the whole run.

A test marked `empty_database` gets one without tables, to migrate or to restore a release into.
"""

import shutil
from contextlib import closing

import pytest

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


def someone_waits(context):
    """Whether a session of this PostgreSQL database is waiting for a lock."""
    sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database()"
    with context.database.read() as connection:
        return connection.exec_driver_sql(f"{sessions} AND wait_event_type = 'Lock'").first()


def _migrate(url):
    from sidecar.store.database import Database
    from sidecar.store.schema import migrate

    with closing(Database(url)) as database:
        migrate(database)


def _template(request, fixture):
    empty = request.node.get_closest_marker("empty_database")
    return None if empty else request.getfixturevalue(fixture)


@pytest.fixture(scope="session")
def sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "template.db"
    _migrate(f"sqlite:///{path}")
    return path


@pytest.fixture(scope="session")
def postgres_template(postgres):
    """Of this run alone, since checkouts with other migrations may share the server."""
    from tests.support.services.postgres import fresh_database

    with fresh_database(postgres) as url:
        _migrate(url)
        yield url


@pytest.fixture
def sqlite_url(request, tmp_path):
    """The URL of a new SQLite database."""
    path = tmp_path / "sidecar.db"
    if template := _template(request, "sqlite_template"):
        shutil.copy(template, path)
    return f"sqlite:///{path}"


@pytest.fixture
def postgres_url(request, postgres):
    """The URL of a new PostgreSQL database."""
    from tests.support.services.postgres import fresh_database

    with fresh_database(postgres, _template(request, "postgres_template")) as url:
        yield url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    """The URL of a new database of each kind in turn."""
    return request.getfixturevalue(f"{request.param}_url")
