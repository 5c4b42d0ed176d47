import math

import pytest

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.evidence import Evidence, Sample
from sidecar.uncertainty import visible_text
from tests.support.assessing import assessed, assessed_record, tokens

UNUSABLE = [-9999, -3.4e38, -math.inf, math.nan, None, 0.7]
HARMONY_REPLY = ["<|start|>", "assistant", "<|channel|>", "final", "<|message|>"]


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
        ["<|channel|>", "analysis", "<|message|>", "Yes", ".", "<|end|>", *HARMONY_REPLY],
        ["analysis", "Say", " Yes", ".", "assistant", "final"],
        ["[THINK]", "Hm", "[/THINK]"],
        ["<|no one knows|>", "Hm", "<|this mark|>", "\n"],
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


@pytest.mark.parametrize(
    ("answer", "pieces"),
    [
        ("Yes, it is.", [("Hm", -5), ("\u2581Yes,", -0.2), ("\u2581it\u2581is.", -0.4)]),
        ("Yes.", [("Hm", -5), ("Yes", -0.2), (".", -0.4), ("<|return|>", -3)]),
        ("To [x]", [("Hm", -5), ("To", -0.3), (" [x]", -0.2), ("", -0.4)]),
        ("\u732b", [("bytes:\\xe7\\x8c", -0.2), ("bytes:\\xab", -0.4)]),
    ],
)
def test_the_reply_s_tokens_are_found_however_they_are_written(answer, pieces):
    result = assessed(answer=answer, tokens=tokens(*pieces))
    assert result.scores.predictive_entropy == pytest.approx(0.3)


def test_logprobs_that_cannot_be_the_reply_s_alone_are_a_reason():
    logprobs = [-2.5, -1.5] * 40 + [-0.01]
    sample = {"text": "Yes.", "token_logprobs": logprobs}
    for result in (
        assessed(answer="Yes.", tokens=tokens(*(("Hm", each) for each in logprobs))),
        assessed_record(answer="Yes.", token_logprobs=logprobs, samples=[sample] * 2),
    ):
        assert result.scores.predictive_entropy is None
        assert "much more than the reply" in result.unavailable["predictive_entropy"]


def test_a_route_s_confidence_is_not_read_from_the_thoughts():
    spelled = tokens(("Maybe ", -1), ("billing", -2), (".\n", -1), ("billing", -0.1))
    result = assessed(answer="billing", tokens=spelled)
    assert result.scores.call_confidence == pytest.approx(math.exp(-0.1))


@pytest.mark.parametrize(
    ("logprobs", "sampling", "is_trimmed"),
    [
        ([0] * 19 + [-0.6], {"top_p": 0.1}, True),
        ([0, 0], {"top_p": 0.5}, True),
        ([0] * 8, {"temperature": 0}, True),
        ([0] * 20, {}, True),
        ([0] * 29 + [-0.6], {}, True),
        ([0] * 29 + [-0.6], {"top_p": 1}, False),
        ([0, 0], {"temperature": 0}, False),
        ([0] * 19 + [-0.6], {"top_p": 0.95}, False),
        ([0] * 18 + [-2e-7, -0.6], {"top_p": 0.1, "temperature": 0}, False),
        ([-0.2, -0.01, 0], {"top_p": 0.1}, False),
        ([0, 0, -2.5, -2.5], {"top_p": 0.8}, False),
    ],
)
def test_logprobs_from_after_trimming_cannot_clear_an_answer(logprobs, sampling, is_trimmed):
    result = assessed(tokens=tuple(map(Token, logprobs)), request=ChatRequest((), **sampling))
    if is_trimmed:
        assert "exactly 0" in result.unavailable["predictive_entropy"]
        assert not result.informative
    else:
        assert result.scores.predictive_entropy == pytest.approx(-sum(logprobs) / len(logprobs))


def test_trimmed_logprobs_do_not_vouch_for_a_route():
    request = ChatRequest((), top_p=0.1)
    result = assessed(answer="billing", tokens=tokens(("billing", 0.0)), request=request)
    assert "exactly 0" in result.unavailable["call_confidence"]
