"""Times the free signals, and the search for similar past runs.

    python benchmarks/signals.py [--data DIR] [--past 100000]

DIR holds runs as for `sidecar evaluate runs`; without it, runs are generated. Times are of the
processor. The exit status is 1 when a median is past its limit, or the cost outgrows the text.
"""

import argparse
import json
import random
import statistics
import sys
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

from sidecar.answers.past.history import PastRuns
from sidecar.answers.text.redacting import redact_record
from sidecar.config.settings import Settings
from sidecar.domain.past_run import IndexedRun, RunSketch
from sidecar.evaluation.runs.reading import files_in, read_runs
from sidecar.signals import UNKNOWN_SERVICE, Run, with_signals
from sidecar.signals.run import NEIGHBOURS
from sidecar.traces import checked_record
from sidecar.uncertainty import assess

SIGNALS_LIMIT, SEARCH_LIMIT = 2, 5  # Milliseconds.
GROWTH_LIMIT = 2  # Of the cost for each byte, from the smallest run to the largest.
QUERIES = 200
SETTINGS = Settings()
NOW = datetime(2026, 1, 1, tzinfo=UTC)


def milliseconds(action):
    began = time.thread_time()
    action()
    return (time.thread_time() - began) * 1000


def generated_run(rng, turns):
    """A support chat with one look-up in each turn."""
    messages = [{"role": "system", "content": "You help the customers of a furniture shop."}]
    for turn in range(turns):
        order, total = f"W{rng.randrange(10**6, 10**7)}", rng.randrange(1000, 90000) / 100
        items = [
            {"name": rng.choice(["chair", "lamp", "desk"]), "price": rng.randrange(500, 9000) / 100}
            for _ in range(8)
        ]
        function = {"name": "get_order", "arguments": json.dumps({"order": order})}
        result = {"order": order, "status": "shipped", "total": total, "items": items}
        reply = f"Order {order} has shipped. It cost ${total}, with ${rng.randrange(20)} postage."
        messages += [
            {"role": "user", "content": f"What has become of my order {order}, please?"},
            {"role": "assistant", "tool_calls": [{"id": f"c{turn}", "function": function}]},
            {"role": "tool", "tool_call_id": f"c{turn}", "content": json.dumps(result)},
            {"role": "assistant", "content": reply},
        ]
    return checked_record({"messages": messages})


def signal_cost(record):
    """The run's size in kB, and the milliseconds of its free signals and its sketch."""
    turn, evidence, _ = redact_record(record, SETTINGS.privacy)
    assessment = assess(turn, evidence, SETTINGS.tools)
    run = Run(turn, assessment.tools)
    cost = milliseconds(lambda: (run.sketch, with_signals(assessment, run, UNKNOWN_SERVICE)))
    return len(json.dumps(record.messages or [record.question, record.answer])) / 1000, cost


def report_signals(sets):
    print("| Runs | Count | Median kB | Median ms | 99th percentile ms |\n|---|---|---|---|---|")
    costs = {name: [signal_cost(record) for record in records] for name, records in sets.items()}
    costs["all"] = [pair for pairs in costs.values() for pair in pairs]
    for name, pairs in costs.items():
        sizes, times = zip(*pairs, strict=True)
        median, slow = np.percentile(times, [50, 99])
        print(f"| {name} | {len(pairs)} | {np.median(sizes):.1f} | {median:.2f} | {slow:.1f} |")
    return median <= SIGNALS_LIMIT


def report_growth(rng):
    print("\n| Turns | kB | ms | ms for each kB |\n|---|---|---|---|")
    rates = []
    for turns in (4, 16, 64, 256, 1024):
        size, cost = min((signal_cost(generated_run(rng, turns)) for _ in range(3)), key=_cost)
        rates.append(cost / size)
        print(f"| {turns} | {size:.0f} | {cost:.1f} | {rates[-1]:.2f} |")
    return rates[-1] <= GROWTH_LIMIT * rates[0]


def _cost(pair):
    return pair[1]


def words(rng, count):
    """As in speech, a word's frequency is the inverse of its rank."""
    return set(np.exp(rng.uniform(3, 11.5, count)).astype(int).tolist())


def reworded(rng, topics, kept, added):
    topic = topics[rng.integers(len(topics))]
    return set(topic[rng.random(len(topic)) < kept].tolist()) | words(rng, added)


def traffics(rng):
    def topics(count, terms):
        return [np.array(sorted(words(rng, terms))) for _ in range(count)]

    return {
        "short, 300 topics": partial(reworded, rng, topics(300, 8), 0.7, 3),
        "long, 300 topics": partial(reworded, rng, topics(300, 300), 0.7, 90),
        "unrelated": lambda: words(rng, int(np.exp(rng.uniform(1.1, 5.7)))),
        "near-identical": partial(reworded, rng, topics(2, 290), 1.0, 3),
        "identical": partial(reworded, rng, topics(1, 30), 1.0, 0),
    }


def indexed(number, request):
    sketch = RunSketch(
        tuple(sorted(request)), ("get_order",), reply=tuple(range(2**31, 2**31 + 40))
    )
    return IndexedRun(
        key=f"{number:016x}",
        service="shop",
        time=NOW,
        arrival=number,
        received_at=NOW,
        session=number + 1,
        sketch=sketch,
    )


def best_similarities(requests, queries):
    """Those of each query's true nearest runs, from a full comparison."""
    rows = [*requests, *(np.array(sorted(each), np.int32) for each in queries)]
    columns, starts = np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    counts = np.bincount(columns[: starts[len(requests)]], minlength=columns.max() + 1)
    weights = (np.log((1 + len(requests)) / (1 + counts)) + 1).astype(np.float32)
    matrix = sparse.csr_array((weights[columns], columns, starts))
    lengths = np.sqrt(np.add.reduceat(matrix.data**2, starts[:-1]))
    for row in range(len(requests), len(rows)):
        cosines = matrix @ matrix[[row]].toarray()[0] / lengths / lengths[row]
        yield np.sort(cosines[: len(requests)])[-NEIGHBOURS:]


def report_search(past):
    print(
        "\n| Requests | Held | MB | ms to add | Median ms | 99th percentile ms "
        "| Similarity found, of the best possible |\n|---|---|---|---|---|---|---|"
    )
    medians = []
    for name, request in traffics(np.random.default_rng(1)).items():
        index, requests, adding = PastRuns(SETTINGS.history), [], 0.0
        for number in range(past):
            run = indexed(number, request())
            requests.append(np.array(run.sketch.request, np.int32))
            adding += milliseconds(partial(index.put, run.key, run))
        queries = [indexed(past, request()) for _ in range(QUERIES)]
        times = [milliseconds(partial(index.nearest, query)) for query in queries]
        checked = queries[:30]
        found = sum(each.similarity for query in checked for each in index.nearest(query))
        best = best_similarities(requests[-len(index) :], [q.sketch.request for q in checked])
        medians.append(statistics.median(times))
        print(
            f"| {name} | {len(index):,} | {index.bytes / 1e6:.0f} | {adding / past:.2f} "
            f"| {medians[-1]:.1f} | {np.percentile(times, 99):.1f} "
            f"| {found / sum(each.sum() for each in best):.1%} |",
            flush=True,
        )
    return max(medians) <= SEARCH_LIMIT


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder of runs")
    parser.add_argument("--past", type=int, default=100_000, help="0 leaves out the search")
    options, rng = parser.parse_args(), random.Random(1)
    if options.data:
        files = files_in(options.data).items()
        sets = {name: [run.record for run in read_runs(path, 1)] for name, path in files}
    else:
        sets = {"generated": [generated_run(rng, rng.randint(1, 5)) for _ in range(500)]}
    within = [report_signals(sets), report_growth(rng)]
    if options.past:
        within.append(report_search(options.past))
    return 0 if all(within) else 1


if __name__ == "__main__":
    sys.exit(main())
