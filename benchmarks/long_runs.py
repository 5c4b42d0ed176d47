"""Measures long agent runs and large bodies, sent over OTLP/HTTP to a running sidecar.

    python -m benchmarks.long_runs [steps] [result] [many] [bodies] [stalled] [--sqlite]

It needs Linux, and starts its own PostgreSQL. Each case has a new process and a new database, with
default settings. The exit status is 1 when a target is missed. docs/benchmarks.md has the results.
"""

import argparse
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count, islice

import httpx
import psycopg

from benchmarks.ingest_rig import DurablePostgres, cpu_seconds, exit_with_report, peak_megabytes
from benchmarks.ingest_traffic import batches
from sidecar.config.ingest import IngestSettings
from tests.faults.replica import Replica
from tests.support.agent_runs import AgentRun
from tests.support.services.postgres import fresh_database

PARTS = ("steps", "result", "many", "bodies", "stalled")
ONE_RUN_MEGABYTES, ANY_CASE_MEGABYTES, MOST_KEPT = 300, 400, 3e6
BODY_LIMIT = IngestSettings().max_body_bytes

_HEAD = b"POST /v1/traces HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: %d\r\n\r\n" % BODY_LIMIT


@dataclass
class Usage:
    """Bytes and CPU-seconds. SQLite has no `server` and no `wal`."""

    sent: int = 0
    client: float = 0.0
    server: float = 0.0
    wal: int = 0
    kept: int = 0
    megabytes: float = 0.0
    put_off: int = 0  # Replies with status 503.

    @property
    def cost(self):
        """Nanoseconds of CPU time for each byte sent."""
        return (self.client + self.server) / self.sent * 1e9


class Target:
    """A running sidecar, and what has been sent to it."""

    def __init__(self, replica):
        self.usage, self.replica = Usage(), replica
        self.http = httpx.Client(base_url=replica.url, timeout=300, verify=False)

    def send(self, body):
        """Again and again, as an exporter does. Gives the seconds that it took."""
        began = time.monotonic()
        while (reply := self.http.post("/v1/traces", content=body)).status_code == 503:
            self.usage.put_off += 1
            time.sleep(int(reply.headers["retry-after"]))
        if (reply.status_code, reply.content) != (200, b""):
            raise RuntimeError(f"an export was refused: {reply.status_code} {reply.content[:300]}")
        self.usage.sent += len(body)
        return time.monotonic() - began

    def check(self, run):
        page = self.http.get("/v1/answers", params={"trace_id": run.trace_id}).json()
        if [len(answer["tools"]) for answer in page["answers"]] != [run.steps]:
            raise RuntimeError("a run did not give one answer with all of its steps")


@contextmanager
def measured(postgres, name):
    """Gives a `Target`, whose usage is filled in and printed when the block ends."""
    with ExitStack() as stack:
        url = postgres and stack.enter_context(fresh_database(postgres.url))
        replica = stack.enter_context(Replica(["api"], {"database": url} if url else {}))
        target = Target(replica.wait_until_ready())
        stack.callback(target.http.close)
        target.send(b"".join(AgentRun(3, seed=10**6)))  # What loads late is not counted.
        sql = url and stack.enter_context(psycopg.connect(url, autocommit=True)).execute
        if sql:
            sql("CHECKPOINT")
        target.usage = usage = Usage()
        before = _counters(replica, postgres, sql)
        yield target
        spent = (
            new - old for old, new in zip(before, _counters(replica, postgres, sql), strict=True)
        )
        usage.client, usage.server, usage.wal, usage.kept = spent
        usage.megabytes = peak_megabytes(replica.process.pid)
    print(
        f"{name:36} sent {usage.sent / 1e6:7.1f} MB,"
        f" CPU {usage.client:5.2f} + {usage.server:4.2f} s"
        f" ({usage.cost:4.0f} ns a byte), WAL {usage.wal / 1e6:5.1f} MB, kept"
        f" {usage.kept / 1e6:5.1f} MB, memory {usage.megabytes:3.0f} MB, {usage.put_off} put off",
        flush=True,
    )


def _counters(replica, postgres, sql):
    """The size kept is that of the files, with the room that deleted rows have left."""
    client = cpu_seconds(replica.process.pid)
    if not sql:
        return client, 0, 0, sum(path.stat().st_size for path in replica.folder.glob("*.db"))
    wal, size = sql(_WRITTEN).fetchone()
    return client, cpu_seconds(postgres.process.pid), wal, size


_WRITTEN = """
SELECT (pg_current_wal_lsn() - '0/0')::bigint, sum(pg_total_relation_size(relid))::bigint
FROM pg_stat_user_tables
"""


def one_run(postgres, name, run):
    with measured(postgres, name) as target:
        for body in run:
            target.send(body)
        target.check(run)
    return target.usage


def steps(postgres):
    runs = {n: one_run(postgres, f"{n} steps", AgentRun(n)) for n in (20, 50, 100, 200, 500)}
    costs = [usage.cost for usage in runs.values()]
    yield f"ns a byte, by steps: {', '.join(f'{c:.0f}' for c in costs)}", max(costs) == costs[0]
    if postgres:
        usage = runs[200]
        yield f"200 steps write {usage.wal / 1e6:.1f} MB of WAL", usage.wal < usage.sent
        yield f"200 steps keep {usage.kept / 1e6:.1f} MB", usage.kept < MOST_KEPT
    yield _memory("one run", max(each.megabytes for each in runs.values()), ONE_RUN_MEGABYTES)


def result(postgres):
    name = "40 steps, one result of 1 MB"
    usage = one_run(postgres, name, AgentRun(40, first_result_bytes=10**6))
    yield _memory(name, usage.megabytes, ONE_RUN_MEGABYTES)


def many(postgres):
    """Each batch holds the next step of every run, and four senders take turns."""
    runs, name = [AgentRun(105, seed) for seed in range(30)], "30 runs of 105 steps at once"
    exports, waits = map(b"".join, zip(*runs, strict=True)), []
    with measured(postgres, name) as target, ThreadPoolExecutor(4) as senders:
        while some := list(islice(exports, 4)):
            sending = senders.map(target.send, some)
            waits.append(target.send(b"".join(AgentRun(1, seed=100 + len(waits)))))
            list(sending)
        time.sleep(IngestSettings().idle_timeout.total_seconds() + 5)  # For steps that came late.
        for run in runs:
            target.check(run)
    print(f"  a short trace meanwhile took at most {max(waits):.1f} s")
    yield _memory(name, target.usage.megabytes, ANY_CASE_MEGABYTES)


def bodies(postgres):
    """The same body many times at once: one copy is stored, and the others are read in full."""
    kinds = {"one run": (20, iter(AgentRun(400))), "short traces": (3, _short_traces())}
    for kind, (copies, exports) in kinds.items():
        body, name = _filled(exports), f"{copies} bodies of 64 MiB, {kind}"
        with measured(postgres, name) as target, ThreadPoolExecutor(copies) as senders:
            list(senders.map(target.send, [body] * copies))
        yield _memory(name, target.usage.megabytes, ANY_CASE_MEGABYTES)


def stalled(postgres):
    name = "4 uploads that stall near 64 MiB"
    with ExitStack() as stack, measured(postgres, name) as target:
        uploads = stack.enter_context(ThreadPoolExecutor(4))
        for _ in range(4):
            connection = stack.enter_context(
                socket.create_connection(("127.0.0.1", target.replica.port))
            )
            uploads.submit(connection.sendall, _HEAD.ljust(BODY_LIMIT - 2**20))
        time.sleep(1)
        waits = [target.send(b"".join(AgentRun(70, seed))) for seed in range(5)]
    yield f"beside them a body of 5 MB took at most {max(waits):.1f} s", not target.usage.put_off
    yield _memory(name, target.usage.megabytes, ANY_CASE_MEGABYTES)


def _short_traces():
    """Padded, since so many bytes of them alone would pass `max_body_values`."""
    for seed in count():
        yield from (batch.value for batch in batches(128, seed, gap=1))
        yield b"".join(AgentRun(3, 1000 + seed, result_bytes=40_000))


def _filled(exports):
    body = bytearray()
    while len(body) + len(export := next(exports)) <= BODY_LIMIT:
        body += export
    return bytes(body)


def _memory(name, megabytes, most):
    return f"{name}: peak memory {megabytes:.0f} MB", megabytes < most


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument("--sqlite", action="store_true", help="in place of PostgreSQL")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    cases = [
        case
        for case in (steps, result, many, bodies, stalled)
        if case.__name__ in (arguments.parts or PARTS)
    ]
    with ExitStack() as stack:
        postgres = None if arguments.sqlite else stack.enter_context(DurablePostgres())
        results = [figure for case in cases for figure in case(postgres)]
    exit_with_report(results)


if __name__ == "__main__":
    main()
