import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.config.tools import ToolSettings
from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence, Sample
from sidecar.domain.record import Record
from sidecar.domain.scores import SCORE_NAMES, Assessment
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty import assess, evidence_of
from tests.support.assessing import assessed, assessed_record, turn

COIN = ToolUse("classify", {}, {"probabilities": {"a": 0.5, "b": 0.5}})
CLOCK = ToolUse("clock", {}, "12:00")
FAILED = ToolUse("weather", {}, None, error="timeout")
HIDDEN = ToolUse("lookup", result_state="hidden")


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ([{"a": 0.2, "b": 0.6, "c": 0.2}], 0.6),
        ([{"a": 0.2, "b": 0.6, "c": 0.2}, {"a": 0.5, "b": 0.5, "c": 0}], 0.5),
        ([{"a": 0.3, "b": 0.2}], 0.3),  # The missing half is no label.
        ([{"a": 0.4, "b": 0.6}], None),
        ([{"a": 0.9, "b": 0.8, "c": 0.1}], None),
        ([[[0.2, 0.6, 0.2], [0.1, 0.1, 0.8]]], None),
    ],
)
def test_tool_confidence_is_the_top_probability_of_one_choice_among_several(results, expected):
    tools = [{"name": "classify", "result": {"probabilities": each}} for each in results]
    result = assessed_record(tools=tools)
    assert result.scores.tool_entropy > 0
    assert result.measures()["tool_confidence"] == pytest.approx(expected)


def test_the_documented_record_gives_the_documented_scores():
    result = assessed_record(
        answer="Versicolor.",
        token_logprobs=[-0.4, -0.1],
        tools=[
            {
                "name": "classify_iris",
                "arguments": {"petal_length": 5.1},
                "result": {
                    "label": "versicolor",
                    "probabilities": {"versicolor": 0.6, "virginica": 0.4},
                },
            }
        ],
        samples=[{"text": "Versicolor.", "token_logprobs": [-0.4, -0.1]}, {"text": "Virginica."}],
        votes=["classify_iris", "classify_iris", "search"],
    )
    expected = (0.673, 0.25, 0.693, 0.923, 1.366, None, 0.667, None)
    assert msgspec.structs.astuple(result.scores) == pytest.approx(expected, abs=5e-4)
    assert list(result.unavailable) == ["marginal_entropy", "call_confidence"]
    assert result.ensemble.votes == {"classify_iris": 2, "search": 1}
    assert result.ensemble.served_share == pytest.approx(2 / 3)
    assert (result.predicted_class, result.free_scores) == ("versicolor", None)


def test_the_entropies_of_a_turn_s_tools_add_up():
    assert assessed(tools=(COIN, CLOCK, COIN)).scores.tool_entropy == pytest.approx(2 * math.log(2))


@pytest.mark.parametrize(
    ("fields", "informative"),
    [
        ({}, False),
        ({"tools": (CLOCK,)}, False),
        ({"tools": (ToolUse("search", {}, [{"text": "a", "score": 0.3}]),)}, False),
        ({"tools": (ToolUse("classify", {}, {"probs": [1, 0]}),)}, True),
        ({"tokens": (Token(-0.1),)}, True),
    ],
)
def test_zero_is_informative_only_where_doubt_could_have_shown(fields, informative):
    result = assessed(**fields)
    assert (result.scores.tool_entropy, result.informative) == (0, informative)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"tools": (COIN, HIDDEN)}, "lookup: its result is not recorded"),
        ({"tools": (ToolUse("classify", {}, '{"probs": [0.', result_state="cut"),)}, "was cut"),
        ({"tools": (FAILED,)}, "weather: it failed"),
        ({"gaps": {"tools": "content is off"}}, "content is off"),
        ({"tools": (COIN,), "gaps": {"tools": "attributes were dropped"}}, "were dropped"),
        ({"replied": False}, "never came"),
    ],
)
def test_what_cannot_be_seen_makes_tool_entropy_and_its_sums_null(fields, reason):
    result = assessed(tokens=(Token(-0.1),), **fields)
    assert result.scores.tool_entropy is result.scores.sta_p is None
    assert reason in result.unavailable["tool_entropy"]
    assert reason in result.unavailable["sta_p"]


def test_settings_can_vouch_for_a_hidden_tool():
    hidden = turn(tools=(HIDDEN,), gaps={"tools": "content is off"})
    result = assess(hidden, Evidence(), {"lookup": ToolSettings(accuracy=0.5)})
    assert result.scores.tool_entropy == pytest.approx(math.log(2))


def test_a_failed_call_does_not_hide_the_doubt_of_the_others():
    result = assessed(tools=(FAILED, COIN))
    assert result.scores.tool_entropy == pytest.approx(math.log(2))
    assert "weather" in result.notes["tool_entropy"]
    assert (result.tools[0].kind, result.tools[0].entropy) == ("unknown", None)


def test_a_stand_in_and_an_early_stop_are_marked_and_the_free_scores_kept():
    evidence = Evidence(
        samples=(Sample("yes", (-1.0,)), Sample("no", (-2.0,))),
        drawn=True,
        stand_in="small-model",
        stopped_early=("semantic_entropy",),
        tokens=40,
    )
    result = assessed(evidence, tools=(COIN,), tokens=(Token(-0.1),))
    assert result.methods["sta_s"] == "counts+stand_in+early"
    assert result.methods["tool_entropy"] == "sum"
    assert "small-model" in result.notes["sta_p"]
    assert "stopped early" in result.notes["sta_s"]
    assert (result.scores.predictive_entropy, result.free_scores.predictive_entropy) == (1.5, 0.1)


KEYS = st.sampled_from(
    """probabilities logits log_probs scores score label labels confidence documents distances
    distance text metadata prediction std interval lower name arguments function tool_calls a b
    """.split()  # noqa: SIM905
)
NUMBERS = st.floats(0, 1) | st.floats(allow_nan=False, allow_infinity=False) | st.integers()
TEXTS = st.text(max_size=8) | st.sampled_from(["60%", "1e999", "[0.5, 0.5]", "f(a=1)", "-.", "{"])
VALUES = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=10,
)
SETTINGS = st.sampled_from(
    [
        {},
        {"kind": "categorical", "temperature": 0.01},
        {"kind": "retrieval", "scale": "probability"},
        {"scale": "logit", "path": "a.*"},
        {"scale": "distance"},
        {"accuracy": 0.9, "labels": ["a"]},
        {"resolution": 1e-300},
    ]
)


@pytest.mark.slow
@given(st.sampled_from(["classify", "search", "x"]), VALUES, SETTINGS, st.lists(VALUES, max_size=3))
def test_any_content_gives_finite_scores_or_reasons_and_survives_storage(name, value, how, votes):
    text = msgspec.json.encode(value).decode()
    evidence = evidence_of(Record("Q", text, samples=[text, str(votes)], votes=votes))
    served = turn(answer=text, tools=(ToolUse(name, value, value),))
    result = assess(served, evidence, {name: ToolSettings(**how)})
    for score in SCORE_NAMES:
        number = getattr(result.scores, score)
        assert result.unavailable[score] if number is None else 0 <= number < math.inf
        assert (number is None) == (score not in result.methods)
    assert msgspec.json.decode(msgspec.json.encode(result), type=Assessment) == result
