from contextlib import closing

import pytest
from sqlalchemy import text

from sidecar.domain.errors import TooLargeError, UnavailableError
from sidecar.store import answers
from sidecar.store.database import Database, lock

MANY = [str(number) for number in range(50_000)]


def are_free(database, names):
    try:
        with database.read() as connection:
            connection.execute(text("SET LOCAL lock_timeout = 20"))
            lock(connection, "answer", names)
    except UnavailableError:
        return False
    return True


@pytest.mark.parametrize(
    ("held", "wanted", "free"),
    [(MANY, ["7"], False), (["7"], MANY, False), (["7"], ["7"], False), (["7"], ["8"], True)],
)
def test_any_number_of_names_can_be_held_against_others(postgres_url, held, wanted, free):
    with closing(Database(postgres_url)) as database, database.transaction() as first:
        lock(first, "answer", held)

        assert are_free(database, wanted) == free


@pytest.mark.slow
def test_a_statement_that_can_never_run_is_not_taken_for_an_outage(context):
    # Builds of SQLite allow up to 250,000 values.
    ids = MANY * (6 if context.database.is_sqlite else 2)
    with pytest.raises(TooLargeError), context.database.read() as connection:
        answers.ids_by(connection, "id", ids)


def test_the_idle_limit_is_set_for_each_transaction_as_a_pooler_needs(postgres_url):
    show = "SHOW idle_in_transaction_session_timeout"
    with closing(Database(postgres_url)) as database:
        for _ in range(2):
            with database.transaction() as connection:
                assert connection.scalar(text(show)) == "1min"
                session = connection.connection.driver_connection
            assert session.execute(show).fetchone() == ("0",)  # The next client's, in a pooler.
            session.rollback()
