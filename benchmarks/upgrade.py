"""Times the migration of the last release's database, with its answers copied many times over.

    python -m benchmarks.upgrade [--answers 100000] [--sqlite]

It needs Linux, and starts its own PostgreSQL.
"""

import argparse
import resource
import tempfile
import time
from contextlib import ExitStack, closing

from sqlalchemy import inspect, text

from benchmarks.ingest_rig import DurablePostgres, cpu_seconds
from sidecar.store.database import Database, without_timeouts
from sidecar.store.schema import migrate
from tests.releases.save import RELEASES
from tests.releases.test_releases import restore
from tests.support.services.postgres import fresh_database

_BYTES = {
    "postgresql": "SELECT pg_database_size(current_database())",
    "sqlite": "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size",
}


def multiply(database, count):
    with database.transaction() as connection, without_timeouts(connection):
        names = [f'"{each["name"]}"' for each in inspect(connection).get_columns("answers")]
        copies = -(-count // connection.scalar(text("SELECT count(*) FROM answers")))
        own = ('"id"', '"trace_id"', '"response_id"')
        values = ", ".join(f"{name} || '-' || n" if name in own else name for name in names)
        copy = f"""
            WITH RECURSIVE numbers(n) AS (
                SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies}
            )
            INSERT INTO answers ({", ".join(names)}) SELECT {values} FROM numbers, answers"""
        connection.execute(text(copy))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--answers", type=int, default=100_000)
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        postgres = None if arguments.sqlite else stack.enter_context(DurablePostgres())
        if postgres:
            url = stack.enter_context(fresh_database(postgres.url))
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/sidecar.db"
        restore(max(RELEASES.iterdir()), url)
        database = stack.enter_context(closing(Database(url)))
        multiply(database, arguments.answers)

        def state():
            with database.read() as connection:
                size = connection.scalar(text(_BYTES[connection.dialect.name]))
            cpu = time.process_time() + (cpu_seconds(postgres.process.pid) if postgres else 0)
            return size / 10**6, cpu, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

        before = state()
        migrate(database)
        after = state()
    print(f"{arguments.answers:,} answers took {after[1] - before[1]:.1f} CPU-seconds")
    print(f"database: {before[0]:.0f} MB before, {after[0]:.0f} MB after")
    print(f"peak memory of this process: {before[2]:.0f} MB before, {after[2]:.0f} MB after")


if __name__ == "__main__":
    main()
