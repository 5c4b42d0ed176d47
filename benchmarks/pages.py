"""Times each review page and a scrape, with ten thousand answers and with a million.

    python benchmarks/pages.py postgresql://USER@HOST/postgres [--large 1000000] [--repeats 21]

It creates two databases on that server and drops them afterwards. The answers span 30 days and
three services, and 1% have a label. The exit status is 1 when a median grows more than threefold.
"""

import argparse
import itertools
import random
import socket
import statistics
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, contextmanager

import httpx
import msgspec
import psycopg
from sqlalchemy import make_url, text

from sidecar.answers.context import Context
from sidecar.config.settings import Settings
from sidecar.domain.record import Record
from sidecar.ingest.records import store_records
from sidecar.review.calibrator import Calibrator
from sidecar.review.trends.keeping import TrendWorker
from sidecar.store import trends
from sidecar.store.schema import migrate
from sidecar.store.tables import answer_texts, answers

SMALL, PATTERNS, LIMIT = 10_000, 1000, 3
PAGES = {
    "Overview, 24 hours": "/",
    "Overview, 30 days": "/?period=30d",
    "Overview, one service": "/?period=7d&service=billing",
    "What goes wrong most": "/problems?service=clinic&period=7d",
    "Compare, newest releases": "/compare?service=clinic",
    "Compare, periods": "/compare?service=clinic&by=time",
    "Queue": "/queue",
    "Queue, one service": "/queue?service=billing",
    "Queue of a search": "/queue?service=clinic&tool=classify&q=iris",
    "Answer": "/answers/answer-5000",
    "Answer among 20 turns": "/answers/turn-10",
    "Answer with 500 tool calls": "/answers/long-run",
    "Answers, newest": "/answers",
    "Search, common word": "/answers?q=iris",
    "Search, rare word": "/answers?q=quagga",
    "Search, trace id": "/answers?q=a35fe7f7fe8217b4369a0af4244d1fca",  # md5("5000")
    "Search, filters": "/answers?flagged=true&service=billing&stage=tool",
    "Confident but wrong": "/answers?confident_wrong=true",
    "Calibration": "/calibration",
    "Calibration, one class": "/calibration?service=clinic&class=versicolor",
    "Scrape": "/metrics",
}
# How each copy differs from the stored answer that it repeats. `n` counts from the oldest.
COPIED = {
    "id": "'answer-' || n",
    "trace_id": "md5(n::text)",
    "time": "at",
    "received_at": "at",
    "tags": "replace(json_build_object('release', 'week' || date_part('day', now() - at)::int / 7)"
    "::text, ' ', '')",
    "sample_key": "random()",
    "conversation_verdict": "CASE WHEN n / 5 % 100 = 1 THEN false END",
    "session_id": "'session-' || n / 5",
    "audit": "random() < audit_rate",
    "label": "CASE WHEN random() < CASE WHEN flagged THEN 0.03 ELSE 0.005 END "
    "THEN random() > 0.05 + tool_entropy / 2 END",
}
COPIED_TEXT = {
    "answer_id": "'answer-' || n",
    "received_at": "at",
    "question": "question || CASE WHEN n = 7 THEN ' quagga' ELSE '' END",
}


def pattern(number, rng):
    top = 1 - 0.5 * rng.random() ** 3
    odds = {"versicolor": top, "virginica": 1 - top}
    size = {"sepal_length": round(rng.uniform(4, 8), 1), "sepal_width": round(rng.uniform(2, 4), 1)}
    return {
        "id": f"pattern-{number}",
        "service": rng.choices(["clinic", "helpdesk", "billing"], [70, 25, 5])[0],
        "model": "small",
        "question": "Which iris has sepals {} cm long and {} cm wide?".format(*size.values()),
        "answer": "Going by those measurements, it is most likely Iris versicolor.",
        "token_logprobs": [round(-rng.expovariate(5), 3) for _ in range(14)],
        "tools": [{"name": "classify", "arguments": size, "result": {"probabilities": odds}}],
    }


def agent_run(answer_id, calls, **fields):
    """Each result is about 1.5 kB of JSON."""
    messages = [{"role": "user", "content": f"Check the orders of {answer_id}."}]
    for n in range(calls):
        items = [{"sku": f"SK{n}X{k}", "price": 10.5 + n, "note": "text " * 16} for k in range(12)]
        function = {"name": "get_order", "arguments": {"order_id": f"A-{1000 + n}"}}
        result = msgspec.json.encode({"next": f"A-{1001 + n}", "items": items}).decode()
        messages += [
            {"role": "assistant", "tool_calls": [{"id": f"c{n}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": result},
        ]
    lines = (f"- **SK{n}X0** costs ${10.5 + n:.2f}" for n in range(0, calls, 10))
    messages.append({"role": "assistant", "content": "\n".join(lines)})
    return {"id": answer_id, "service": "agent", "messages": messages} | fields


def seed(url, count):
    """Score a thousand answers as the product does, copy them in SQL, and fit the calibration."""
    context, rng = Context(Settings(database=url)), random.Random(1)
    migrate(context.database)
    with context.transaction() as tx:
        records = [pattern(number, rng) for number in range(PATTERNS)]
        store_records(tx, msgspec.convert(records, list[Record]))
    with context.database.transaction() as connection:
        connection.execute(text("SELECT setseed(0.1)"))
        multiply(connection, answers, COPIED, count)
        multiply(connection, answer_texts, COPIED_TEXT, count)
    execute(url, "VACUUM ANALYZE")
    calibrator = Calibrator(context)
    for service in ("clinic", "helpdesk", "billing"):
        calibrator.refit((service, "small"), None)
        with context.database.read() as connection:
            state = trends.states(connection)[service]
        TrendWorker(context).refresh(service, state)
    turns = [agent_run(f"turn-{number}", 2, session_id="session") for number in range(20)]
    with context.transaction() as tx:
        store_records(tx, msgspec.convert([*turns, agent_run("long-run", 500)], list[Record]))
    context.database.close()


def multiply(connection, table, changes, count):
    names, [key] = table.c.keys(), table.primary_key.columns.keys()
    copy = f"""
        INSERT INTO {table} ({", ".join(names)})
        SELECT {", ".join(changes.get(name, name) for name in names)}
        FROM generate_series(1, {count}) n,
            LATERAL (SELECT now() - interval '29.9 days' * (1 - n::float / {count}) AS at) times,
            LATERAL (SELECT * FROM patterns WHERE {key} = 'pattern-' || n % {PATTERNS} LIMIT 1) a"""
    connection.execute(text(f"CREATE TEMPORARY TABLE patterns AS TABLE {table}"))
    connection.execute(text(f"CREATE INDEX ON patterns ({key})"))
    connection.execute(text(f"TRUNCATE {table}"))
    for index in table.indexes:
        index.drop(connection)
    connection.execute(text(copy))
    for index in table.indexes:
        index.create(connection)
    connection.execute(text("DROP TABLE patterns"))


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


@contextmanager
def database(server):
    name = f"sidecar_pages_{uuid.uuid4().hex}"
    execute(server, f"CREATE DATABASE {name}")
    try:
        yield make_url(server).set(database=name).render_as_string(hide_password=False)
    finally:
        execute(server, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def sidecar(url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = ["serve", "--role", "api", "--listen", address, "--database", url]
    transport = httpx.HTTPTransport(retries=8)  # Until it listens.
    with subprocess.Popen([sys.executable, "-m", "sidecar", *command]) as process:
        try:
            with httpx.Client(
                base_url=f"http://{address}", transport=transport, timeout=60
            ) as client:
                client.get("/readyz").raise_for_status()
                yield client
        finally:
            process.terminate()


def visit(client, path):
    client.cookies.clear()  # A new reviewer each time, so that the queue has to draw an answer.
    began = time.perf_counter()
    client.get(path).raise_for_status()
    return 1000 * (time.perf_counter() - began)


def measure(name, clients, repeats, act):
    """Takes turns between the two sidecars, so that both meet the same noise."""
    rounds = [[act(client) for client in clients] for _ in range(repeats + 1)]
    first = rounds[0]
    small, large = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    print(
        f"| {name} | {first[0]:.0f} | {first[1]:.0f} | {small:.1f} | {large:.1f} "
        f"| {large / small:.1f} |",
        flush=True,
    )
    return large / small


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server")
    parser.add_argument("--large", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=21)
    options = parser.parse_args()
    numbers = itertools.count(1)

    def label_then_look(client):
        given = [{"answer_id": f"answer-{next(numbers)}", "correct": True} for _ in range(5)]
        client.post("/v1/feedback", json=given).raise_for_status()
        return visit(client, "/calibration?service=clinic")

    with ExitStack() as stack:
        clients = []
        for count in (SMALL, options.large):
            url = stack.enter_context(database(options.server))
            seed(url, count)
            clients.append(stack.enter_context(sidecar(url)))
        print(f"Milliseconds, with {SMALL:,} answers (small) and {options.large:,} (large).\n")
        print("| Page | First, small | First, large | Median, small | Median, large | Ratio |")
        print("|---|--:|--:|--:|--:|--:|")
        acts = {name: lambda client, path=path: visit(client, path) for name, path in PAGES.items()}
        acts["Calibration, after new labels"] = label_then_look
        ratios = [measure(name, clients, options.repeats, act) for name, act in acts.items()]
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
