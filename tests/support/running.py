"""The sidecar in a test: as use cases, as an application, and as a running service."""

import shutil
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest


class HandClock:
    """Moves by a microsecond each time that it is read, and else only when told to."""

    def __init__(self):
        self.now = datetime.now(UTC)

    def __call__(self):
        self.now += timedelta(microseconds=1)
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def clock():
    return HandClock()


@pytest.fixture
def make_context(request, database_url, clock, cleanup):
    """Each call is another replica, or a restart, on the same database."""
    from sidecar.answers.context import Context
    from sidecar.config.settings import Settings
    from sidecar.store.schema import migrate

    def make(**settings):
        context = Context(Settings(database=database_url, **settings), clock)
        cleanup.callback(context.database.close)
        if request.node.get_closest_marker("empty_database"):
            migrate(context.database)
        return context

    return make


@pytest.fixture
def context(make_context):
    return make_context()


def client_of(context):
    from fastapi.testclient import TestClient

    from sidecar.web.app import create_app

    return TestClient(create_app(context), base_url="http://127.0.0.1")


@pytest.fixture
def api(context):
    return client_of(context)


@pytest.fixture
def serve(tmp_path_factory, sqlite_template, cleanup):
    """Starts a service on a free port; on SQLite unless `database` is given."""
    from sidecar.config.settings import Settings
    from sidecar.service import Service

    path = shutil.copy(sqlite_template, tmp_path_factory.mktemp("served"))

    def start(**settings):
        defaults = {"listen": "127.0.0.1:0", "database": f"sqlite:///{path}"}
        return cleanup.enter_context(Service(Settings(**defaults | settings)))

    return start


def all_rows(context):
    """Every row of every table, to show that something changed nothing."""
    from sidecar.store.schema import declared_schema

    with context.database.read() as connection:
        rows = {
            name: connection.execute(table.select()).all()
            for name, table in declared_schema().tables.items()
        }
    # The same spans may come again in another hour, depending on when the test runs.
    rows["arrivals"] = {row[1:] for row in rows["arrivals"]}
    return {name: sorted(map(repr, each)) for name, each in rows.items()}


def total(context, sample_name, **labels):
    """The sum of a metric's series that have these labels."""
    return sum(
        sample.value
        for family in context.metrics.registry.collect()
        for sample in family.samples
        if sample.name == sample_name and labels.items() <= sample.labels.items()
    )
