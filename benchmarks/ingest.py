"""Measures Kafka to stored scores, beside a bare loop that only consumes, decodes and COPYs.

    python -m benchmarks.ingest [rate] [growth] [latency] [--traces 10000] [--rounds 3]
    python -m benchmarks.ingest --runs FOLDER

It needs Linux. It starts its own PostgreSQL, and its own Kafka unless SIDECAR_TEST_KAFKA names
one. Rates count the CPU time of the client and of PostgreSQL, not the broker's. The exit status is
1 when a target is missed. docs/benchmarks.md has the results.
"""

import argparse
import os
import statistics
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.ingest_bare import BareLoop, span_counts
from benchmarks.ingest_recorded import recorded_batches
from benchmarks.ingest_rig import (
    PARTITIONS,
    Cost,
    DurablePostgres,
    Sidecar,
    exit_with_report,
    metered,
)
from benchmarks.ingest_traffic import TRACES_IN_A_MESSAGE, batches
from sidecar.answers.context import Context
from sidecar.config.ingest import IngestSettings
from sidecar.config.settings import Settings
from sidecar.ingest.sweeper import Sweeper
from tests.support.services.kafka import Kafka

PARTS = ("rate", "growth", "latency")
LEAST_RATIO, MOST_MEGABYTES, MOST_DRIFT, MOST_SECONDS = 0.35, 300, 0.2, 2
# Messages between the halves of a split trace: enough that the two are not read in one poll.
GAP = 41


@dataclass
class Round:
    traces: int
    ingest: Cost
    clean_up: Cost
    bare: Cost
    megabytes: float
    # For each trace.
    sent_bytes: float
    kept_bytes: float
    wal_bytes: float
    flagged: float
    staged: float  # The share that stayed in staging until the revision window ended.

    @property
    def rate(self):
        return self.traces / (self.ingest.total + self.clean_up.total)

    @property
    def bare_rate(self):
        return self.traces / self.bare.total

    @property
    def ratio(self):
        return self.rate / self.bare_rate


def measure(kafka, postgres, backlog):
    """Drain one backlog with the sidecar, close its traces, then drain it with the bare loop."""
    traces = sum(len(batch.completed) for batch in backlog)
    with Sidecar(kafka, postgres) as sidecar:
        first = warm_up(sidecar)
        before = sidecar.sql(_SIZES).fetchone()
        with metered(postgres, sidecar.cpu_seconds) as ingest:
            for batch in backlog:
                sidecar.send(batch)
            sidecar.drain()
        after = sidecar.sql(_SIZES).fetchone()
        sizes = [(new - old) / traces for old, new in zip(before, after, strict=True)]
        clean_up = close_traces(sidecar, postgres)
        check_stored(sidecar, first + backlog)
        counts = span_counts(batch.value for batch in first + backlog)
        loop = BareLoop(kafka, sidecar.topic, PARTITIONS, sidecar.url, counts)
        with closing(loop), metered(postgres, time.process_time) as bare:
            loop.run(traces + 1)
        sent = sum(len(batch.value) for batch in backlog) / traces
        return Round(traces, ingest, clean_up, bare, sidecar.peak_megabytes(), sent, *sizes)


_SIZES = """
SELECT sum(pg_total_relation_size(relid)) FILTER (WHERE relname !~ '^staged_')::bigint,
    (pg_current_wal_lsn() - '0/0')::bigint,
    (SELECT count(*) FROM answers WHERE flagged), (SELECT count(*) FROM staged_traces)
FROM pg_stat_user_tables
"""


def warm_up(sidecar):
    """One trace, so that starting and joining the group are not counted."""
    for batch in (sent := batches(1, seed=0, gap=1)):
        sidecar.send(batch)
    sidecar.drain()
    return sent


def check_stored(sidecar, sent):
    scored = "SELECT trace_id FROM answers WHERE status = 'scored' AND doubt IS NOT NULL"
    stored = sorted(trace_id for [trace_id] in sidecar.sql(scored))
    if stored != sorted(trace_id for batch in sent for trace_id in batch.completed):
        raise RuntimeError("the scored answers are not one for each trace that was sent")


def close_traces(sidecar, postgres):
    """The cost of what the sweeper and autovacuum do when the revision window has passed."""
    context = later(sidecar, IngestSettings().revision_window)
    with closing(context.database), metered(postgres, time.process_time) as cost:
        sweeper = Sweeper(context)
        while sweeper.step():
            pass
        sidecar.sql("VACUUM staged_traces, staged_spans")
    if sidecar.sql("TABLE staged_traces LIMIT 1").fetchone():
        raise RuntimeError("some traces were not closed")
    return cost


def later(sidecar, by):
    return Context(Settings(database=sidecar.url), lambda: datetime.now(UTC) + by)


def for_each(cost, traces):
    scale = 10**6 / traces
    return f"{cost.client * scale:5.0f} us + PostgreSQL {cost.database * scale:4.0f} us"


def latencies(kafka, postgres, rate, seconds):
    """For each answer, the seconds from handing its root span to the producer until its commit."""
    pace = TRACES_IN_A_MESSAGE / rate
    stream, sent_at = batches(round(rate * seconds), seed=1, gap=round(5 / pace) | 1), {}
    with Sidecar(kafka, postgres) as sidecar:
        first = warm_up(sidecar)
        start = time.time()
        for number, batch in enumerate(stream):
            # Timed from when it was due, so that a stalled sender hides no delay.
            due = start + number * pace
            time.sleep(max(due - time.time(), 0))
            sent_at |= dict.fromkeys(batch.completed, due)
            sidecar.send(batch)
        sidecar.drain()
        check_stored(sidecar, first + stream)
        commits = sidecar.sql("SELECT trace_id, pg_xact_commit_timestamp(xmin) FROM answers")
        return sorted(
            at.timestamp() - sent_at[trace_id] for trace_id, at in commits if trace_id in sent_at
        )


def describe(done):
    print(f"\n{done.traces:,} traces of {done.sent_bytes:,.0f} bytes", end=", ")
    print(f"{done.staged:.0%} staged beside their answers, {done.flagged:.0%} flagged")
    for name in ("ingest", "clean_up", "bare"):
        print(f"  {name:9}{for_each(getattr(done, name), done.traces)}")
    print(f"  {done.rate:,.0f} a CPU-second, bare {done.bare_rate:,.0f}: {done.ratio:.2f}")
    print(f"  peak memory {done.megabytes:.0f} MB")
    print(
        f"  bytes: kept {done.kept_bytes:,.0f}, WAL {done.wal_bytes:,.0f}",
        flush=True,
    )
    return done


def targets(kafka, postgres, arguments):
    """Each figure that has a target, and whether it meets it."""
    parts, traces, rate = (
        arguments.parts or (() if arguments.runs else PARTS),
        arguments.traces,
        arguments.rate,
    )
    if "rate" in parts or "growth" in parts or ("latency" in parts and not rate):
        seeds = range(1, arguments.rounds + 1)
        rounds = [describe(measure(kafka, postgres, batches(traces, seed, GAP))) for seed in seeds]
        ratio = statistics.median(each.ratio for each in rounds)
        rate = statistics.median(each.rate for each in rounds)
        megabytes = max(each.megabytes for each in rounds)
        yield f"median {rate:,.0f} a CPU-second, {ratio:.2f} of the bare loop", ratio >= LEAST_RATIO
        yield f"peak memory {megabytes:.0f} MB", megabytes < MOST_MEGABYTES
    if "growth" in parts:
        large = describe(measure(kafka, postgres, batches(10 * traces, 1, GAP)))
        for name, change in (("rate", large.rate / rate), ("memory", large.megabytes / megabytes)):
            yield f"{name} at ten times the traces {change - 1:+.0%}", abs(change - 1) <= MOST_DRIFT
    if "latency" in parts:
        waits = latencies(kafka, postgres, rate / 2, arguments.seconds)
        median, p99, worst = statistics.median(waits), waits[len(waits) * 99 // 100], waits[-1]
        figures = f"median {median:.2f} s, p99 {p99:.2f} s, worst {worst:.2f} s"
        yield f"at {rate / 2:,.0f} traces a second: {figures}", p99 <= MOST_SECONDS
    for path in sorted(arguments.runs.glob("*.jsonl*")) if arguments.runs else ():
        print(f"\n{path.name}", end="")
        describe(measure(kafka, postgres, recorded_batches(path, arguments.most_runs)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; or all")
    parser.add_argument("--traces", type=int, default=10_000, help="in one round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=60, help="the length of `latency`")
    parser.add_argument("--rate", type=float, help="a full rate found before; `latency` halves it")
    parser.add_argument("--runs", type=Path, help="a folder of recorded runs, in JSON Lines")
    parser.add_argument(
        "--most-runs", type=int, help="read no more than this from each of its files"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    with ExitStack() as stack:
        kafka = os.environ.get("SIDECAR_TEST_KAFKA") or stack.enter_context(Kafka()).address
        results = list(targets(kafka, stack.enter_context(DurablePostgres()), arguments))
    exit_with_report(results)


if __name__ == "__main__":
    main()
