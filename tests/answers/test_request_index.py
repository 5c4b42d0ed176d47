import math
import random
import tracemalloc
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.answers.past.history import PastRuns
from sidecar.config.history import HistorySettings
from sidecar.domain.past_run import IndexedRun, RunSketch
from sidecar.signals.run import NEIGHBOURS

START = datetime(2026, 1, 1, tzinfo=UTC)
LATE = 10**7


def run(number, request, service="shop", **fields):
    """Its sketch carries its number, as `turns`."""
    time = START + timedelta(seconds=number)
    sketch = RunSketch(request=tuple(sorted(request)), tools=("refund",), turns=number)
    given = {"key": f"{number:016x}", "time": time, "arrival": number, "received_at": time}
    return IndexedRun(service=service, sketch=sketch, **given | fields)


def index_of(runs, **limits):
    index = PastRuns(HistorySettings(**limits))
    for each in runs:
        index.put(each.key, each)
    return index


def numbers(index, query):
    return [each.sketch.turns for each in index.nearest(query)]


def exact_neighbours(runs, request):
    """By the definition, with no index."""
    counts = Counter(term for each in runs for term in each.sketch.request)

    def weight(terms):
        return sum((math.log((1 + len(runs)) / (1 + counts[t])) + 1) ** 2 for t in terms)

    scored = [
        (weight(shared) / math.sqrt(weight(request) * weight(each.sketch.request)), each.sketch)
        for each in runs
        if (shared := set(request) & set(each.sketch.request))
    ]
    return sorted(scored, key=lambda pair: (-round(pair[0], 9), -pair[1].turns))[:NEIGHBOURS]


requests = st.frozensets(st.sampled_from([0, *range(1, 25), 2**32 - 1]), min_size=1, max_size=8)


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 60), st.none() | requests), max_size=150), requests)
def test_after_any_additions_revisions_and_removals_it_agrees_with_the_definition(steps, request):
    index, held = index_of([]), {}
    for number, terms in steps:
        held[number] = terms and run(number, terms)
        index.put(f"{number:016x}", held[number])

    found = index.nearest(run(LATE, request))

    expected = exact_neighbours(list(filter(None, held.values())), request)
    assert [each.sketch for each in found] == [sketch for _, sketch in expected]
    assert [each.similarity for each in found] == pytest.approx([each for each, _ in expected])
    for number in held:
        index.put(f"{number:016x}", None)
    assert (len(index), index.bytes) == (0, 0)


def test_only_earlier_runs_of_the_same_service_count_and_never_the_run_itself():
    index = index_of([*(run(n, {1, 2}) for n in range(5)), run(-1, {1, 2}, service="bank")])
    same_time = run(2, {1, 2}, key="another", arrival=1)

    assert numbers(index, run(3, {1, 2})) == [2, 1, 0]
    assert numbers(index, same_time) == [1, 0]


def test_a_long_session_gives_one_run_and_none_to_itself():
    chat = [run(n, {1, 2, 3} if n == 40 else {1, 2, 3, 4}, session=7) for n in range(10, 600)]
    index = index_of([run(1, {1, 9}, session=5), run(2, {1, 8, 9}), *chat])

    assert numbers(index, run(LATE, {1, 2, 3})) == [40, 1, 2]
    assert numbers(index, run(LATE, {1, 2, 3}, session=7)) == [1, 2]


def test_without_session_ids_the_messages_tell_conversations_apart():
    chat = [run(n, range(n), exchange=n, follows=tuple(range(1, n))) for n in (1, 2, 3)]
    index = index_of([run(0, {0, 9}, exchange=50), *chat])

    assert numbers(index, run(LATE, {0, 1})) == [2, 0]
    assert numbers(index, run(LATE, {0, 1}, follows=(1, 2, 3))) == [0]


def test_among_many_near_copies_it_finds_the_old_one_with_the_rare_words():
    form = set(range(40))
    index = index_of(run(n, form | {1000 + n}) for n in range(3000))

    assert numbers(index, run(LATE, form | {1003})) == [3, *range(2999, 2984, -1)]


@pytest.mark.parametrize("first_slot", [0, 2**32 - 20])
def test_the_oldest_runs_make_room(first_slot):
    index = index_of([], max_runs_per_service=5, max_runs=8)
    index.put("first", run(-1, {1}, key="first"))
    holder = index._indexes["shop"]
    holder._first = holder._slots["first"] = first_slot
    holder._vocabulary.postings[0][0] = first_slot
    for each in [*(run(n, {1, 100 + n}) for n in range(90)), run(-5, {1})]:
        index.put(each.key, each)
    assert numbers(index, run(LATE, {1})) == [89, 88, 87, 86, 85]

    for each in (run(n, {1}, service="bank") for n in range(100, 105)):
        index.put(each.key, each)
    assert numbers(index, run(LATE, {1})) == [89, 88, 87]


@pytest.mark.parametrize(
    ("terms", "words", "services"), [(4, 10**9, 1), (150, 500, 1), (9, 99, 999)]
)
@pytest.mark.slow
def test_its_memory_stays_within_the_limit(terms, words, services):
    rng, limit = random.Random(1), 2**20
    index_of(run(n, {1}) for n in range(40)).nearest(run(LATE, {1}))  # NumPy's own first use.
    tracemalloc.start()
    try:
        index = index_of(
            (run(n, rng.sample(range(words), terms), f"s{n % services}") for n in range(1500)),
            max_bytes=limit,
        )
        used, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert limit / 2 < used <= limit
    assert len(index) > 100


def test_a_limit_of_zero_keeps_nothing():
    assert len(index_of([run(1, {1})], max_runs_per_service=0)) == 0
    assert len(index_of([run(1, {1})], max_bytes=0)) == 0
