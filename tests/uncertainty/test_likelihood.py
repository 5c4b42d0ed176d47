import math

import pytest

from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence, Sample
from sidecar.uncertainty import visible_text
from tests.support.assessing import assessed, assessed_record, tokens

UNUSABLE = [-9999, -3.4e38, -math.inf, math.nan, None, 0.7]


@pytest.mark.parametrize("logprob", UNUSABLE)
def test_an_unusable_logprob_costs_the_likelihood_but_not_the_counts(logprob):
    samples = [
        {"text": "Yes", "token_logprobs": [-0.1]},
        {"text": "No", "token_logprobs": [-0.2, logprob]},
    ]
    result = assessed_record(samples=samples)
    assert result.scores.predictive_entropy is result.scores.sta_p is None
    assert "-9999" in result.unavailable["predictive_entropy"]
    assert result.scores.semantic_entropy == pytest.approx(math.log(2))


@pytest.mark.parametrize("logprob", UNUSABLE)
def test_an_unusable_logprob_in_the_served_answer_is_a_reason(logprob):
    result = assessed(tokens=(Token(-0.1), Token(logprob)))
    assert result.scores.predictive_entropy is None
    assert "-9999" in result.unavailable["predictive_entropy"]


def test_the_served_answer_stands_in_for_unusable_samples_and_says_so():
    result = assessed(Evidence(samples=(Sample("a", (-9999,)),)), tokens=(Token(-0.5),))
    assert result.scores.predictive_entropy == 0.5
    assert result.methods["predictive_entropy"] == "served"
    assert "unused" in result.notes["predictive_entropy"]


def test_rounding_just_above_zero_is_a_certain_token():
    assert str(assessed(tokens=(Token(2e-7),)).scores.predictive_entropy) == "0.0"


@pytest.mark.parametrize(
    "thoughts",
    [
        ["<think>", "Hm", "</think>", "\n\n"],
        ["<", "think", ">Hm", "</", "think", ">"],
        ["Hm", "</think>"],
        ["\n", "<thinking>", "Hm", "</thinking>"],
    ],
)
def test_only_the_visible_answer_counts(thoughts):
    spelled = tokens(*((text, -9999) for text in thoughts), ("Yes", -0.2), (".", -0.4))
    assert assessed(answer="Yes.", tokens=spelled).scores.predictive_entropy == pytest.approx(0.3)


def test_thoughts_that_never_end_leave_no_answer():
    result = assessed(tokens=tokens(("<think>", -0.1), ("Hm", -2)))
    assert "token limit" in result.unavailable["predictive_entropy"]


def test_thoughts_that_cannot_be_told_apart_are_a_reason():
    result = assessed_record(answer="<think>Hm</think>Yes", token_logprobs=[-3, -3, -3, -0.1])
    assert "<think>" in result.unavailable["predictive_entropy"]


def test_text_without_thoughts_stays_whole():
    assert visible_text("a < b and <b>c</b>") == "a < b and <b>c</b>"


def test_the_trace_s_own_reason_for_missing_logprobs_is_shown():
    result = assessed(gaps={"logprobs": "switch on X"})
    assert result.unavailable["predictive_entropy"] == "switch on X"


def test_an_exact_value_has_a_method_of_its_own():
    result = assessed(Evidence(outcomes={"yes": 1.0}, token_entropy=0.2), tokens=(Token(-0.5),))
    assert (result.scores.sta_p, result.methods["sta_p"]) == (0.2, "exact")
    assert result.free_scores.sta_p == 0.5
