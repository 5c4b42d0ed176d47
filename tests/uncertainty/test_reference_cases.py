"""The formulas against a 50-digit evaluation."""

import json
import math
from collections import Counter
from pathlib import Path

import pytest

from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.uncertainty.alternatives import sequence_entropy, weighted_semantic_entropy
from sidecar.uncertainty.entropy import entropy
from sidecar.uncertainty.likelihood import mean_surprise
from tests.support.assessing import assessed, assessed_record

FILE = Path(__file__).parents[1] / "fixtures" / "reference" / "entropy-cases.json"
CASES = json.loads(FILE.read_text())["cases"]
SEVERAL = [case for case in CASES if len(case["texts"]) > 1]


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case["id"])


@each(CASES)
def test_the_bare_formulas_give_every_expected_value(case):
    logprobs = [tuple(map(float, tokens)) for tokens in case["token_logprobs"]]
    samples = list(map(Sample, case["texts"], logprobs, case["cluster_ids"]))
    counts = Counter(case["cluster_ids"]).values()
    computed = {
        "discrete_se": entropy(counts),
        "one_minus_top_vote": 1 - max(counts) / len(samples),
        "pe_mean": mean_surprise(logprobs),
        "pe_sum": sequence_entropy(samples),
        "weighted_se_mean": weighted_semantic_entropy(samples),
        "weighted_se_sum": weighted_semantic_entropy(samples, per_token=False),
        "weighted_se_sum_dedup": weighted_semantic_entropy(samples, per_token=False, distinct=True),
    }
    available = {name: value for name, value in computed.items() if value is not None}
    assert available == pytest.approx(case["expected"], abs=1e-9)


@each(CASES)
def test_predictive_entropy_is_the_mean_of_mean_logprobs_or_unavailable(case):
    pairs = zip(case["texts"], case["token_logprobs"], strict=True)
    result = assessed_record(samples=[{"text": t, "token_logprobs": p} for t, p in pairs])
    if case["logprobs_valid"]:
        assert result.scores.predictive_entropy == pytest.approx(
            case["expected"]["pe_mean"], abs=1e-9
        )
    else:
        assert result.scores.predictive_entropy is None
        assert "logprobs" in result.unavailable["predictive_entropy"]


@each(SEVERAL)
def test_semantic_entropy_is_the_entropy_of_cluster_counts(case):
    pairs = zip(case["texts"], case["cluster_ids"], strict=True)
    result = assessed(Evidence(samples=tuple(Sample(text, meaning=n) for text, n in pairs)))
    assert result.scores.semantic_entropy == pytest.approx(
        case["expected"]["discrete_se"], abs=1e-9
    )


@each(SEVERAL)
def test_ensemble_certainty_is_the_top_share(case):
    result = assessed(Evidence(votes=tuple(Vote(f"class {n}") for n in case["cluster_ids"])))
    doubt = 1 - result.scores.ensemble_certainty
    assert doubt == pytest.approx(case["expected"]["one_minus_top_vote"], abs=1e-9)


@each([case for case in CASES if case["id"].startswith("binary") or "tool_call" in case["id"]])
def test_an_exact_closed_set_counts_each_text_once(case):
    pairs = zip(case["texts"], case["token_logprobs"], strict=True)
    outcomes = {text: math.exp(sum(logprobs)) for text, logprobs in pairs}
    expected = case["expected"]["weighted_se_sum_dedup"]
    assert assessed(Evidence(outcomes=outcomes)).scores.semantic_entropy == pytest.approx(
        expected, abs=1e-9
    )
