"""The fuzzer's targets still run, and its seeds still get past the parsers."""

import json

import pytest

from fuzz.mutation import mutated
from fuzz.seeds import SEEDS
from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_every_seed_is_accepted(name):
    seeds = SEEDS[name]()
    assert seeds
    for seed in seeds:
        TARGETS[name](seed)


def test_a_mutation_is_json_and_reaches_json_within_a_string():
    seed = json.dumps({"result": json.dumps({"kept": "k", "score": 0.25})}).encode()
    changed = [json.loads(mutated(seed, number)) for number in range(200)]
    assert {"result": json.dumps({"kept": "k"})} in changed
    assert mutated(b"{", 0) is None
