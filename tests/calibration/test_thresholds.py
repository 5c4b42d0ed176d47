import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sidecar.answers.scoring import Scorer
from sidecar.calibration import decide_flag
from sidecar.calibration.thresholds import measures_to_flag
from sidecar.config.flag import FlagSettings, ThresholdSettings
from sidecar.config.settings import Settings
from sidecar.parsing.records import read_record
from sidecar.store.stripping import NOT_STORED, without_text
from tests.support.assessing import assessed_record

UNREADABLE = {"name": "send_email"}
DEFAULTS = ThresholdSettings()


def classifier(*shares):
    return {"name": "clf", "result": {"probabilities": dict(zip("abcd", shares, strict=False))}}


def calls(count, sure):
    return [classifier(sure, 1 - sure)] * count


def rows(count, sure):
    return [{"name": "clf", "result": {"probabilities": [[sure, 1 - sure]] * count}}]


def labels(count, sure):
    shares = {f"label {n}": sure for n in range(count)}
    return [{"name": "clf", "result": {"probabilities": shares}}]


def searches(count, sure):
    scores = [0.8, 0.8 - 0.05 * math.log(sure / (1 - sure))]
    return [{"name": "search", "result": {"documents": ["a", "b"], "scores": scores}}] * count


def verdict(tools, thresholds=None, **fields):
    flag = FlagSettings(thresholds=thresholds or {})
    return decide_flag(assessed_record(tools=tools, **fields), flag, None)


ANSWERS = [{}, {"token_logprobs": [-0.01]}, {"token_logprobs": [-0.01], "samples": ["a", "a"]}]


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_unreadable_tool_does_not_clear_a_doubtful_one(answer):
    tools = [classifier(0.51, 0.49), UNREADABLE]
    assessment = assessed_record(tools=tools, **answer)
    assert assessment.scores.tool_entropy is assessment.scores.sta_p is None
    assert "at least 0.69" in assessment.notes["tool_entropy"]
    assert assessment.informative
    assert (verdict(tools, **answer).flagged, verdict(tools, **answer).stage_in_doubt) == (
        True,
        "tool",
    )


@given(
    sure=st.lists(st.floats(0.5, 1), max_size=3),
    logprob=st.none() | st.floats(-1.5, -0.01),
    samples=st.lists(st.sampled_from(["yes", "yes", "no"]), max_size=6),
    thresholds=st.dictionaries(
        st.sampled_from(["tool_entropy", "sta_p", "sta_s", "semantic_entropy"]), st.floats(0, 2)
    ),
)
def test_what_flags_an_answer_flags_it_beside_an_unreadable_tool(
    sure, logprob, samples, thresholds
):
    tools = [classifier(each, 1 - each) for each in sure]
    answer = {"token_logprobs": logprob and [logprob], "samples": samples}
    if verdict(tools, thresholds, **answer).flagged:
        assert verdict([*tools, UNREADABLE], thresholds, **answer).flagged


def test_a_score_that_flags_by_itself_is_the_reason_and_not_its_null_sum():
    assert verdict([UNREADABLE], token_logprobs=[-1.5]).flag_reasons == ("predictive_entropy",)


@pytest.mark.parametrize("answer", ANSWERS)
@pytest.mark.parametrize("shape", [calls, rows, labels, searches])
@pytest.mark.parametrize(
    ("count", "sure"), [(11, 0.99), (30, 0.99), (40, 0.99), (2, 0.9), (4, 0.9)]
)
def test_the_default_flag_follows_the_chance_of_an_error(shape, count, sure, answer):
    tools = shape(count, sure)
    published = assessed_record(tools=tools, **answer).scores.tool_entropy
    assert published == pytest.approx(count * stats.entropy([sure, 1 - sure]))
    assert published > 0.6
    # One yes-or-no choice crosses 0.6 nats at a chance of 71.2%.
    assert verdict(tools, **answer).flagged is (sure**count < 0.712)


@pytest.mark.parametrize("name", ["tool_entropy", "sta_p", "sta_s"])
def test_a_threshold_that_was_set_applies_to_the_published_sum(name):
    assert verdict(calls(11, 0.99), {name: 0.6}, **ANSWERS[2]).flag_reasons == (name,)


def test_a_label_that_its_own_tool_hardly_believes_is_flagged():
    assert verdict([{"name": "t", "result": {"label": "cat", "confidence": 0.1}}]).flagged
    assert not verdict([{"name": "t", "result": {"fraud_probability": 0.1}}]).flagged


@given(st.lists(st.lists(st.floats(0.001, 1), min_size=2, max_size=4), min_size=1, max_size=5))
def test_the_flag_s_value_lies_between_the_most_doubtful_tool_and_the_sum(weights):
    tools = [classifier(*(weight / sum(each) for weight in each)) for each in weights]
    value = measures_to_flag(assessed_record(tools=tools), DEFAULTS)["tool_entropy"]
    entropies = [stats.entropy(each) for each in weights]
    assert max(entropies) - 1e-9 <= value <= sum(entropies) + 1e-9


@pytest.mark.parametrize("tools", [rows(11, 0.99), [classifier(0.51, 0.49), UNREADABLE]])
def test_the_flag_s_values_outlive_the_text(tools):
    record = read_record({"question": "Q?", "answer": "A", "tools": tools})
    scored = Scorer(Settings()).score_record(record, datetime(2030, 1, 1, tzinfo=UTC))
    bare = without_text(scored, NOT_STORED, Settings().privacy)
    assert measures_to_flag(bare.assessment, DEFAULTS) == measures_to_flag(
        scored.assessment, DEFAULTS
    )
