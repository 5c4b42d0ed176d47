"""Measures the bytes that answers take, and how fast retention removes them.

    python -m benchmarks.storage [turns] [run] [retention] [--sqlite] [--records FILE...]

It needs Linux, and starts its own PostgreSQL. Bytes are those of the tables and their indexes,
without free space and without the spans that wait. The exit status is 1 when a target is missed.
docs/benchmarks.md has the results.
"""

import argparse
import gzip
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager

import psycopg

from benchmarks.ingest_rig import DurablePostgres, cpu_seconds
from benchmarks.ingest_traffic import batches
from sidecar.answers.context import Context
from sidecar.answers.conversations.rechecks import run_rechecks
from sidecar.config.settings import Settings
from sidecar.domain.past_run import run_key
from sidecar.domain.record import Record
from sidecar.ingest.messages import KafkaMessage, try_messages
from sidecar.ingest.sweeper import Sweeper
from sidecar.privacy.retention import Retention
from sidecar.store.batches import append
from sidecar.store.past_runs import past_runs
from sidecar.store.schema import migrate
from tests.support.long_chats import LongChat
from tests.support.otlp import as_protobuf
from tests.support.running import HandClock
from tests.support.services.postgres import fresh_database

PARTS = ("turns", "run", "retention")
# The last ten turns of fifty against turns 11 to 20; bytes for a run; answers a CPU-second.
MOST_GROWTH, MOST_RUN_BYTES, LEAST_RATE = 1.25, 3 * 10**6, 5000
CHATS, TURNS, STEPS = 6, 50, 200

_SIZES = {
    "postgresql": "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables",
    "sqlite": "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_master USING (name) GROUP BY 1",
}


class Store:
    """A sidecar with default settings, a new database, and a clock that is moved by hand."""

    def __init__(self, url, postgres):
        self.context, self._postgres = Context(Settings(database=url), HandClock()), postgres
        self._url = url
        migrate(self.context.database)
        self._empty = self._sizes()

    def send(self, values):
        for start in range(0, len(values), 100):
            some = enumerate(values[start : start + 100])
            messages = [KafkaMessage("otlp_spans", 0, n, 0, value) for n, value in some]
            if refused := try_messages(self.context, messages):
                raise RuntimeError(next(iter(refused.values())))

    def settle(self):
        self.context.clock.advance(hours=1)
        drain(Sweeper(self.context).step)
        drain(lambda: run_rechecks(self.context))

    def sql(self, statement):
        with closing(self._connect()) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def bytes(self):
        """By table."""
        sizes = {name: size - self._empty[name] for name, size in self._sizes().items()}
        return {name: size for name, size in sizes.items() if size and "staged" not in name}

    def cpu_seconds(self):
        return time.process_time(), cpu_seconds(self._postgres.process.pid) if self._postgres else 0

    def _connect(self):
        if self._postgres:
            return psycopg.connect(self._url, autocommit=True)
        return sqlite3.connect(self.context.database.url.database)

    def _sizes(self):
        self.sql("VACUUM FULL" if self._postgres else "VACUUM")
        return dict(self.sql(_SIZES["postgresql" if self._postgres else "sqlite"]))


def drain(step):
    while step():
        pass


@contextmanager
def new_store(postgres):
    with ExitStack() as stack:
        if postgres:
            url = stack.enter_context(fresh_database(postgres.url))
        else:
            url = f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/sidecar.db"
        store = Store(url, postgres)
        stack.callback(store.context.database.close)
        yield store


def turn_of(chat, number, way):
    if way == "traces":
        return as_protobuf(chat.trace(number).spans)
    return json.dumps(chat.record(number)).encode()


def measure_turns(postgres):
    print("\nkB for a conversation, after 10, 20, 30, 40 and 50 turns")
    for way, session in (("traces", True), ("records", True), ("records", False)):
        chats = [LongChat(f"chat{n}-", TURNS, session=session) for n in range(CHATS)]
        with new_store(postgres) as store:
            sizes = []
            for number in range(TURNS):
                store.send([turn_of(chat, number, way) for chat in chats])
                if number % 10 == 9:
                    sizes.append(sum(store.bytes().values()) / CHATS)
        name = f"{way} {'with' if session else 'without'} a session id"
        print(f"  {name:30}", *(f"{size / 1000:6.0f}" for size in sizes), flush=True)
        growth = (sizes[4] - sizes[3]) / (sizes[1] - sizes[0])
        yield f"{name}: late turns take {growth:.2f} of early ones", growth <= MOST_GROWTH


def measure_run(postgres):
    chat = LongChat("run", 1, steps=STEPS)
    with new_store(postgres) as store:
        store.send([turn_of(chat, 0, "traces")])
        store.settle()
        size, said = sum(store.bytes().values()), len(json.dumps(chat.turns))
    figure = f"a run of {STEPS} steps with {said / 1000:.0f} kB of text keeps {size / 1000:.0f} kB"
    yield figure, size < MOST_RUN_BYTES


def measure_retention(postgres, name, values):
    with new_store(postgres) as store:
        store.send(values)
        store.settle()
        drain(Retention(store.context).step)
        [[count]] = store.sql("SELECT count(*) FROM answers")
        print(f"\n{name}: {count:,} answers")
        for period, days in (("keep_text", 30), ("keep_scores", 60)):
            sizes = store.bytes()
            tables = ", ".join(f"{k} {v / count:,.0f}" for k, v in sizes.items() if v >= 20 * count)
            print(f"  bytes before {period}: {sum(sizes.values()) / count:,.0f} ({tables})")
            if postgres:
                store.sql("ANALYZE")
                store.sql("CHECKPOINT")
            store.context.clock.advance(days=days)
            before = store.cpu_seconds()
            drain(Retention(store.context).step)
            if postgres:
                store.sql("VACUUM " + ", ".join(sizes))
            own, database = (b - a for a, b in zip(before, store.cpu_seconds(), strict=True))
            cost = f"{own / count * 1e6:.0f} us + PostgreSQL {database / count * 1e6:.0f} us"
            print(f"  {period}: {cost}", flush=True)
            rate = count / (own + database)
            yield f"{name}: {period} at {rate:,.0f} answers a CPU-second", rate >= LEAST_RATE
        if store.sql("SELECT 1 FROM answers LIMIT 1"):
            raise RuntimeError("retention left some answers")


def measure_trimming(postgres):
    """The index of past runs is full, and has had half a minute of 2,000 answers a second."""
    with new_store(postgres) as store:
        context, excess = store.context, 60_000
        kept, now = context.settings.history.max_runs_per_service, context.clock()
        run = {"service": "shop", "time": now, "received_at": now, "run": bytes(300)}
        rows = [run | {"key": run_key(str(n)), "arrival": n} for n in range(kept + excess)]
        with context.database.transaction() as connection:
            append(connection, past_runs, rows)
        store.sql("ANALYZE past_runs" if postgres else "SELECT 1")
        before, more = store.cpu_seconds(), True
        while more:
            with context.database.transaction() as connection:
                more = context.history.trim(connection, now)
        if postgres:
            store.sql("VACUUM past_runs")
        rate = excess / (sum(store.cpu_seconds()) - sum(before))
        if store.sql("SELECT count(*) FROM past_runs") != [(kept,)]:
            raise RuntimeError("the index of past runs is not at its limit")
    yield f"past runs over their limit go at {rate:,.0f} a CPU-second", rate >= LEAST_RATE


def records_in(paths):
    """Lines of JSON, of which only the fields of a record are sent."""
    for path in paths:
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as lines:
            for given in map(json.loads, lines):
                record = {k: v for k, v in given.items() if k in Record.__struct_fields__}
                yield json.dumps(record).encode()


def targets(postgres, arguments):
    parts = arguments.parts or PARTS
    if "turns" in parts:
        yield from measure_turns(postgres)
    if "run" in parts:
        yield from measure_run(postgres)
    if "retention" in parts:
        yield from measure_trimming(postgres)
    if "retention" in parts and arguments.records:
        yield from measure_retention(postgres, "records", list(records_in(arguments.records)))
    elif "retention" in parts:
        short = [batch.value for batch in batches(arguments.answers, seed=1, gap=1)]
        yield from measure_retention(postgres, "short traces", short)
        chats = [LongChat(f"chat{n}-", 10) for n in range(arguments.answers // 50)]
        turns = [turn_of(chat, number, "records") for number in range(10) for chat in chats]
        yield from measure_retention(postgres, "conversations of ten turns", turns)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    parser.add_argument("--answers", type=int, default=10_000, help="for `retention`")
    parser.add_argument("--records", nargs="+", metavar="FILE", help="the traffic for `retention`")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with ExitStack() as stack:
        postgres = None if arguments.sqlite else stack.enter_context(DurablePostgres())
        results = list(targets(postgres, arguments))
    print()
    for figure, met in results:
        print("met   " if met else "MISSED", figure)
    sys.exit(not all(met for _, met in results))


if __name__ == "__main__":
    main()
