from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import text

from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.store.database import Database
from sidecar.store.schema import VERSION_TABLE, declared_schema, known_versions, migrate
from tests.support.running import all_rows
from tests.support.services.server import free_port


def test_the_migrations_build_the_declared_schema(context):
    with context.database.read() as connection:
        migration = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(migration, declared_schema()) == []


@pytest.mark.empty_database
def test_replicas_can_migrate_at_once(database_url, cleanup):
    databases = [Database(database_url) for _ in range(3)]
    for database in databases:
        cleanup.callback(database.close)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(migrate, databases)) == [known_versions()[0]] * 3


def test_a_database_from_a_newer_release_is_refused_untouched(context):
    with context.database.transaction() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    before = all_rows(context)

    with pytest.raises(SettingsError, match="schema 9999, from a newer release"):
        migrate(context.database)
    assert all_rows(context) == before


@pytest.mark.parametrize("url", ["sidecar.db", "mysql://h/d", "sqlite://", "postgresql://h:x/d"])
def test_an_unusable_url_is_refused_with_the_forms_that_work(url):
    with pytest.raises(SettingsError, match="sqlite:///PATH or postgresql://"):
        Database(url)


def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database, but long enough to have a header " * 5)
    with pytest.raises(SettingsError, match=r"notes\.txt: file is not a database"):
        migrate(Database(f"sqlite:///{tmp_path}/notes.txt"))


def test_a_server_that_is_down_is_reported_without_the_password():
    database = Database(f"postgresql://user:hunter2@127.0.0.1:{free_port()}/name")
    with pytest.raises(UnavailableError, match="Connection refused") as raised:
        database.ping()
    assert "hunter2" not in f"{raised.value} {database}"
