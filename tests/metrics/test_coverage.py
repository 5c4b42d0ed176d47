from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.turn import ToolUse, Turn
from sidecar.metrics.coverage import COVERAGE, MISSING, REASONS, coverage_of, missing_scores

SCORER = Scorer(Settings())
REQUEST = ChatRequest(messages=())
UNSURE = ToolUse("classify", result={"probabilities": {"a": 0.6, "b": 0.4}})
PLAIN = ToolUse("add", result=4)
FAILED = ToolUse("classify", error="boom")
CUT = ToolUse("classify", result='{"prob', result_state="cut")
HIDDEN = ToolUse("classify", result_state="hidden")
BARE = ToolUse("search", result=[{"content": "x"}], retriever=True)
GOOD, BAD = (Token(-0.1, "It"),), (Token(-9999.0, "It"),)


def scored(evidence=None, **fields):
    turn = Turn(**{"id": "a", "service": "s", "question": "?", "answer": "It is so."} | fields)
    return SCORER.score(turn, evidence or Evidence(), datetime.now(UTC))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tools": (UNSURE,)}, "covered"),
        ({"tools": (HIDDEN,), "tokens": GOOD}, "covered"),
        ({"replied": False, "answer": None}, "incomplete"),
        ({"tools": (PLAIN,)}, "covered"),
        ({"answer": None}, "not_recorded"),
    ],
)
def test_an_answer_without_a_flag_has_its_cause(fields, reason):
    assert coverage_of(scored(**fields)) == reason


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tools": (HIDDEN,)}, "not_recorded"),
        ({"gaps": {"tools": "any words at all"}}, "not_recorded"),
        ({"tools": (FAILED, CUT)}, "result_cut"),
        ({"tools": (FAILED,)}, "tool_failed"),
        ({"tools": (UNSURE, BARE)}, "tool_without_scores"),
    ],
)
def test_a_missing_tool_entropy_has_its_cause(fields, reason):
    assert dict(missing_scores(scored(**fields)))["tool_entropy"] == reason


@pytest.mark.parametrize(
    ("evidence", "request_", "reason"),
    [
        (None, None, "no_request"),
        (None, REQUEST, "not_resampled"),
        (Evidence(problems={"semantic_entropy": "any words"}), REQUEST, "resampling_failed"),
        (Evidence(samples=(Sample("yes"),)), REQUEST, "unusable_draws"),
    ],
)
def test_a_missing_resampled_score_has_its_cause(evidence, request_, reason):
    assert dict(missing_scores(scored(evidence, request=request_)))["semantic_entropy"] == reason


@pytest.mark.slow
@given(
    st.builds(
        Evidence,
        samples=st.lists(st.sampled_from([Sample("yes"), Sample("", (None,))]), max_size=3).map(
            tuple
        ),
        votes=st.lists(st.just(Vote("classify")), max_size=2).map(tuple),
    ),
    st.fixed_dictionaries(
        {
            "tools": st.lists(
                st.sampled_from([UNSURE, PLAIN, FAILED, CUT, HIDDEN, BARE]), max_size=3
            ).map(tuple),
            "tokens": st.sampled_from([None, GOOD, BAD]),
            "call_tokens": st.sampled_from([None, GOOD, BAD]),
            "replied": st.booleans(),
            "answer": st.sampled_from([None, "billing", "It is so."]),
        }
    ),
)
def test_every_null_has_one_reason_from_the_vocabulary(evidence, fields):
    answer = scored(evidence, **fields)
    assert coverage_of(answer) in COVERAGE
    assert (coverage_of(answer) == "covered") == (answer.verdict.flagged is not None)
    found = dict(missing_scores(answer))
    assert set(found) == set(answer.assessment.unavailable) & set(MISSING)
    assert all(reason in MISSING[score] for score, reason in found.items())


def test_every_reason_is_explained():
    assert set(REASONS) == set(COVERAGE).union(*MISSING.values())
