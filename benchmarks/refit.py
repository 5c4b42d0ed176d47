"""Measures what calibration costs a running sidecar.

    python benchmarks/refit.py [--database URL] [--labels 100000] [--answers 100000]

Fills an empty database, starts `sidecar serve` on it, and reports ingest with and without
refits, the latency of `/v1/score` against `/healthz`, and the time that each query takes.
"""

import argparse
import http.client
import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count

import numpy as np
from sqlalchemy import case, func, literal, null, select, text

from sidecar.answers.context import Context
from sidecar.config.settings import Settings
from sidecar.parsing.records import read_record
from sidecar.store import answers, snapshots
from sidecar.store.schema import migrate
from sidecar.store.tables import UtcTime, answer_texts
from sidecar.store.tables import answers as table

KINDS = 1000  # Distinct records; the table repeats them under new ids, sample keys and times.
BATCH = 100


def record(name, number):
    top = 1 - 0.5 * (number * 0.618 % 1) ** 3
    result = {"probabilities": {"setosa": top, "virginica": 1 - top}}
    return {
        "id": name,
        "service": "clinic",
        "model": "small",
        "question": "Which species is it?",
        "answer": "setosa",
        "token_logprobs": [-(number * 0.414 % 1)],
        "tools": [{"name": "classify", "result": result}],
    }


def fill(context, size, labels):
    """Copy rows within the database, as scoring a million answers would take most of the run."""
    now, names = context.clock(), [f"record{number}" for number in range(KINDS)]
    seeds = [read_record(record(name, number)) for number, name in enumerate(names)]
    with context.database.transaction() as connection:
        answers.add(connection, [context.scorer.score_record(seed, now) for seed in seeds])
    uniform = func.random()
    if context.database.is_sqlite:
        uniform = func.abs(uniform) / 2.0**63
    label = case((uniform < labels / size, uniform > 0.6 * table.c.tool_entropy))
    for start in range(0, size, KINDS):
        at = literal(now - timedelta(days=20 * (1 - start / size)), UtcTime())
        copy = dict(table.c.items()) | {
            "id": literal(f"{start}-") + table.c.id,
            "sample_key": uniform,
            "label": label,
            "settle_by": null(),
            "time": at,
            "received_at": at,
        }
        copies = select(*(value.label(name) for name, value in copy.items())).where(
            table.c.id.in_(names)
        )
        texts = dict(answer_texts.c.items()) | {
            "answer_id": literal(f"{start}-") + answer_texts.c.answer_id,
            "received_at": at,
        }
        of_texts = select(*texts.values()).where(answer_texts.c.answer_id.in_(names))
        with context.database.transaction() as connection:
            connection.execute(table.insert().from_select(list(copy), copies))
            connection.execute(answer_texts.insert().from_select(list(texts), of_texts))
    if not context.database.is_sqlite:
        with context.database.transaction() as connection:
            connection.execute(text("ANALYZE answers, answer_texts"))


class Caller:
    """A bare client, whose own cost would not hide the server's."""

    def __init__(self, port):
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)

    def seconds(self, path, value=None):
        body = None if value is None else json.dumps(value).encode()
        began = time.perf_counter()
        headers = {"Content-Type": "application/json"}
        self._connection.request("POST" if body else "GET", path, body, headers)
        reply = self._connection.getresponse()
        content = reply.read()
        if reply.status >= 300:
            raise RuntimeError(f"{path} answered {reply.status}: {content[:200]}")
        return time.perf_counter() - began

    def label(self, number):
        return self.seconds("/v1/feedback", {"answer_id": "0-record0", "correct": number % 2 == 0})


@contextmanager
def serving(database, *roles):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [sys.executable, "-c", "from sidecar.cli.main import main; main()", "serve"]
    command += ["--listen", f"127.0.0.1:{port}", "--database", database]
    command += [word for role in roles for word in ("--role", role)]
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    Caller(port).seconds("/healthz")
                    break
                time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def refits(context):
    with context.database.read() as connection:
        return sum(stamp.version for stamp in snapshots.stamps(connection).values())


def ingest(port, name, enough):
    """Send batches back to back while a label changes twice a second."""
    done = threading.Event()

    def keep_labelling():
        caller = Caller(port)
        for number in count():
            caller.label(number)
            if done.wait(0.5):
                return

    labeller = threading.Thread(target=keep_labelling)
    labeller.start()
    caller, waits = Caller(port), []
    while not enough(sum(waits)):
        batch = [record(f"{name}-{len(waits)}-{number}", number) for number in range(BATCH)]
        waits.append(caller.seconds("/v1/answers", batch))
    done.set()
    labeller.join()
    return (
        f"{BATCH * len(waits) / sum(waits):,.0f} answers/s; a batch of {BATCH} takes "
        f"{1000 * statistics.median(waits):.0f} ms, and {1000 * max(waits):.0f} ms at worst"
    )


def score_latency(port):
    caller = Caller(port)
    pairs = [
        (caller.seconds("/healthz"), caller.seconds("/v1/score", record("probe", number)))
        for number in range(2000)
    ]
    health, score = 1000 * np.median(pairs, axis=0)
    return f"{score:.2f} ms against {health:.2f} ms for /healthz: {score / health:.1f} times"


def after_a_label(port, path):
    caller, waits = Caller(port), []
    for number in range(5):
        caller.label(number)
        waits.append(caller.seconds(path))
    return f"{1000 * statistics.median(waits):,.0f} ms"


def measure(database, options):
    context = Context(Settings(database=database))
    migrate(context.database)
    fill(context, options.answers, options.labels)
    with serving(database, "api") as port:
        for path in ("/v1/calibration?score=tool_entropy", "/v1/report"):
            print(f"{path} after a new label: {after_a_label(port, path)}", flush=True)
        if options.queries_only:
            return
        result = ingest(port, "calm", lambda seconds: seconds > 20)
        print(f"ingest without refits: {result}", flush=True)
    with serving(database) as port:
        while not refits(context):
            time.sleep(0.2)
        before = refits(context)
        result = ingest(port, "busy", lambda _: refits(context) >= before + options.refits)
        print(f"ingest across {options.refits} refits: {result}")
        print(f"/v1/score with p_correct: {score_latency(port)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--database", help="an empty database; by default a temporary SQLite file")
    parser.add_argument("--answers", type=int, default=100_000)
    parser.add_argument("--labels", type=int, default=100_000)
    parser.add_argument("--refits", type=int, default=3, help="how many to ingest through")
    parser.add_argument("--queries-only", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(options.database or f"sqlite:///{folder}/refit.db", options)


if __name__ == "__main__":
    main()
