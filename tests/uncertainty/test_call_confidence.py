import math

import pytest

from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import ToolUse
from tests.support.assessing import assessed, tokens

PAY = (ToolUse("pay", {"id": 1}, "done"),)


def test_it_is_the_probability_of_calling_and_of_the_name_but_not_of_the_arguments():
    call = tokens(
        *[("<tool_call>", -0.1), ('{"name": "', -1), ("pa", -0.2), ("y", -0.3), ('",', -0.05)],
        *[(' "arguments": {"id": ', -1), ("1", -2), ("}}", -1)],
    )
    result = assessed(tools=PAY, call_tokens=call)
    assert result.scores.call_confidence == pytest.approx(math.exp(-0.65))
    assert result.methods["call_confidence"] == "choice"


def test_a_preamble_does_not_count():
    call = tokens(("I will pay now. ", -5), ('{"name": "', -1), ('pay"', -0.2), ("}", -1))
    assert assessed(tools=PAY, call_tokens=call).scores.call_confidence == pytest.approx(
        math.exp(-0.2)
    )


def test_logprobs_that_do_not_cover_the_name_are_a_reason():
    result = assessed(tools=PAY, call_tokens=tokens(("One moment.", -0.1)))
    assert "do not cover" in result.unavailable["call_confidence"]


def test_without_token_texts_the_whole_call_counts_under_another_method():
    result = assessed(tools=PAY, call_tokens=(Token(-0.1), Token(-0.2)))
    assert result.scores.call_confidence == pytest.approx(math.exp(-0.3))
    assert result.methods["call_confidence"] == "whole_call"


def test_a_placeholder_logprob_is_a_reason():
    result = assessed(tools=PAY, call_tokens=tokens(("pay(", -9999)))
    assert "-9999" in result.unavailable["call_confidence"]


def test_a_json_route_is_a_choice():
    pieces = [('{"endpoint": "', -1), ("/stock", -0.4), ('", ', 0), ('"reason": "because"}', -9)]
    result = assessed(answer="".join(text for text, _ in pieces), tokens=tokens(*pieces))
    assert result.scores.call_confidence == pytest.approx(math.exp(-0.4))
    assert result.predicted_class == "/stock"


def test_a_class_name_is_a_choice_and_a_sentence_is_not():
    spelled = tokens(("card", -0.3), ("_lost", -0.1))
    assert assessed(answer="card_lost", tokens=spelled).scores.call_confidence == pytest.approx(
        math.exp(-0.4)
    )
    assert assessed(answer="The card_lost.", tokens=spelled).scores.call_confidence is None


def test_weighed_odds_fill_in_where_the_trace_has_no_logprobs():
    result = assessed(Evidence(call_odds={"pay": 0.7, "refund": 0.2}), tools=PAY)
    assert (result.scores.call_confidence, result.methods["call_confidence"]) == (0.7, "exact")
    assert result.free_scores.call_confidence is None
