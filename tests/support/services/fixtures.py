"""Fixtures for real servers. Each imports its client library only when a test asks for it."""

import os
from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.support.services.cache import UnavailableError
from tests.support.services.programs import CHROMIUM, PROMTOOL


@contextmanager
def skip_if_unavailable():
    try:
        yield
    except UnavailableError as error:
        if os.environ.get("CI", "").lower() in ("true", "1"):
            pytest.fail(f"CI may not skip this test. {error}", pytrace=False)
        pytest.skip(str(error))


@contextmanager
def _servers():
    """A function that starts a server. All that it started stop with the block."""
    with ExitStack() as stack:

        def start(server):
            with skip_if_unavailable():
                return stack.enter_context(server)

        yield start


@pytest.fixture(scope="session")
def start_for_session():
    with _servers() as start:
        yield start


@pytest.fixture(scope="module")
def start_for_module():
    with _servers() as start:
        yield start


@pytest.fixture
def start_for_test():
    with _servers() as start:
        yield start


@pytest.fixture(scope="session")
def postgres(start_for_session):
    """The URL of the PostgreSQL server that the tests share."""
    from tests.support.services.postgres import Postgres

    return os.environ.get("SIDECAR_TEST_POSTGRES") or start_for_session(Postgres()).url


@pytest.fixture
def own_postgres(start_for_test):
    """A PostgreSQL server that this test may stop and start."""
    from tests.support.services.postgres import Postgres

    return start_for_test(Postgres())


@pytest.fixture(scope="session")
def kafka(start_for_session):
    """The bootstrap address of the broker that the tests share."""
    from tests.support.services.kafka import Kafka

    return os.environ.get("SIDECAR_TEST_KAFKA") or start_for_session(Kafka()).address


@pytest.fixture
def new_topic(kafka):
    """`new_topic(partitions=1, configs=None)` creates a topic and gives its name."""
    from tests.support.services.kafka import Topics

    with closing(Topics(kafka)) as topics:
        yield topics.create


@pytest.fixture
def own_kafka(start_for_test):
    """A broker that this test may stop and start."""
    from tests.support.services.kafka import Kafka

    return start_for_test(Kafka())


@pytest.fixture(scope="module")
def prometheus(start_for_module):
    """`prometheus(targets, rule_files, alertmanager)` starts a server."""
    from tests.support.services.prometheus import Prometheus

    return lambda *args, **options: start_for_module(Prometheus(*args, **options))


@pytest.fixture(scope="session")
def promtool():
    with skip_if_unavailable():
        return PROMTOOL.find()


@pytest.fixture(scope="session")
def chromium():
    with skip_if_unavailable():
        return CHROMIUM.find()
