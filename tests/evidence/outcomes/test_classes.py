import json

import pytest

from sidecar.parsing.literals import parse_value
from tests.support.assessing import IRIS, reading
from tests.support.outcomes import QUESTION, called, last_texts, pasted, worlds
from tests.uncertainty.tools.test_classifiers import MAP, NAMED, UNNAMED

RESULT = {"label": "versicolor", "probabilities": MAP}


def restated(result, name="classify", **settings):
    return worlds(called((name, result)), {name: settings})


@pytest.mark.parametrize("result", NAMED + UNNAMED, ids=lambda value: str(value)[:70])
def test_every_shape_states_each_label_as_surely_as_it_stated_the_first(result):
    found = restated(result, labels=IRIS)
    assert [world.given[0].removeprefix("prob_") for world in found] == [
        "versicolor",
        "virginica",
        "setosa",
    ]
    assert [world.weight for world in found] == pytest.approx([0.6, 0.3, 0.1])
    for world, text in zip(found, last_texts(found), strict=True):
        shares = reading("classify", parse_value(text), {"labels": IRIS}).distribution
        assert next(iter(shares.items())) == (world.given[0], pytest.approx(0.6))


@pytest.mark.parametrize(
    ("result", "rival", "settings"),
    [
        (
            '{"label": "b", "probs": {"a": 0.3, "b": 0.7}, "note": "ok"}',
            '{"label": "a", "probs": {"a": 0.7, "b": 0.3}, "note": "ok"}',
            {},
        ),
        (
            '{"probs": {"spam": 0.7, "not spam": 0.3}}',
            '{"probs": {"spam": 0.3, "not spam": 0.7}}',
            {},
        ),
        (
            '{"probs": {"th\\u00e9": 0.7, "caf\\u00e9": 0.3}}',
            '{"probs": {"caf\\u00e9": 0.7, "th\\u00e9": 0.3}}',
            {},
        ),
        (
            '{"prediction": 1, "classes": [0, 1], "probs": [0.3, 0.7], "version": 1}',
            '{"prediction": 0, "classes": [0, 1], "probs": [0.7, 0.3], "version": 1}',
            {},
        ),
        ('{"0": 0.7, "1": 0.3}', '{"0": 0.3, "1": 0.7}', {}),
        ('{"age": 70, "churn_probability": 0.7}', '{"age": 70, "churn_probability": 0.3}', {}),
        (
            '{"label": 2, "classes": [1, 2], "probs": [0.3, 0.7]}',
            '{"label": 1, "classes": [1, 2], "probs": [0.7, 0.3]}',
            {},
        ),
        ("[[0.7 0.3]]", "[[0.3 0.7]]", {}),
        ('[{"label": "POSITIVE", "score": 0.7}]', '[{"label": "NEGATIVE", "score": 0.7}]', {}),
        ('{"label": "no", "probability": 0.3}', '{"label": "yes", "probability": 0.7}', {}),
        ('{"prediction": 1, "probability": 0.7}', '{"prediction": 0, "probability": 0.7}', {}),
        (
            "{'is_fraud': True, 'confidence': 0.7, 'cached': False}",
            "{'is_fraud': False, 'confidence': 0.7, 'cached': False}",
            {},
        ),
        (
            '{"fraud_probability": 0.3, "is_fraud": false}',
            '{"fraud_probability": 0.7, "is_fraud": true}',
            {},
        ),
        ('{"churn_probability": "70%"}', '{"churn_probability": "30%"}', {}),
        ("spam (confidence: 0.7)", "ham (confidence: 0.7)", {}),
        ("cat (confidence: 0.7)", "dog (confidence: 0.7)", {"labels": ["cat", "dog"]}),
        (
            '{"label": "cat", "confidence": 0.7, "text": "It is a cat."}',
            '{"label": "dog", "confidence": 0.7, "text": "It is a dog."}',
            {"labels": ["cat", "dog"]},
        ),
        ("cat", "dog", {"labels": ["cat", "dog"], "accuracy": 0.7}),
        ('{"label": "spam"}', '{"label": "ham"}', {"accuracy": 0.7}),
        ("0.7", "0.3", {"kind": "categorical"}),
    ],
)
def test_only_what_states_the_label_changes(result, rival, settings):
    found = restated(result, **settings)
    assert last_texts(found) == [result, rival]
    assert [world.weight for world in found] == pytest.approx([0.7, 0.3])


def test_a_label_chosen_by_a_threshold_keeps_its_own_probability():
    result = {"label": "ill", "probabilities": {"well": 0.7, "ill": 0.3}}
    found = restated(result)
    assert [json.loads(text)["label"] for text in last_texts(found)] == ["well", "ill"]
    assert [world.weight for world in found] == pytest.approx([0.7, 0.3])


def test_an_echo_of_the_input_keeps_its_words():
    result = {"sequence": QUESTION, "labels": ["open", "closed"], "scores": [0.7, 0.3]}
    rival = json.loads(last_texts(restated(result))[1])
    assert rival == result | {"labels": ["closed", "open"]}


def test_examples_before_the_question_are_left_alone():
    example = called(("classify", RESULT))["messages"]
    example[1]["tool_calls"][0]["id"] = example[2]["tool_call_id"] = "example"
    recorded, rival, _ = worlds(called(("classify", RESULT), earlier=example))
    assert rival.request.messages[:-1] == recorded.request.messages[:-1]
    assert json.loads(rival.request.messages[-1].content)["label"] == "virginica"


@pytest.mark.parametrize(
    ("shown", "rival"),
    [
        (
            repr(RESULT),
            repr(
                {"label": "virginica", "probabilities": MAP | {"versicolor": 0.3, "virginica": 0.6}}
            ),
        ),
        ("The classifier says Versicolor.", "The classifier says Virginica."),
        ("versicolor: 60%\nvirginica: 30%", "virginica: 60%\nversicolor: 30%"),
    ],
)
def test_a_result_in_the_prompt_is_restated_there(shown, rival):
    layout = "Choose setosa, versicolor or virginica.\n\n{}\n\n" + QUESTION
    found = worlds(pasted(layout.format(shown), ("classify", RESULT)))
    assert last_texts(found)[:2] == [layout.format(shown), layout.format(rival)]


@pytest.mark.parametrize(
    ("record", "fix"),
    [
        (called(("classify", {"label": "cat", "confidence": 0.7})), "set labels"),
        (called(("classify", "cat (confidence: 0.7)")), "set labels"),
        (called(("classify", {"label": "cat", "probs": [0.7, 0.3]})), "set labels"),
        (called(("classify", [[0.9, 0.1], [0.4, 0.6]])), "set path"),
        (called(("classify", {"probs": {"toxic": 0.9, "insult": 0.6}})), "set path"),
        (pasted(f"Setosa or versicolor? {QUESTION}", ("classify", RESULT)), "as a tool message"),
    ],
)
def test_an_outcome_that_cannot_be_stated_gives_the_fix(record, fix):
    reason = worlds(record)
    assert reason.startswith("classify: ")
    assert fix in reason


def test_outcomes_stop_at_their_number_or_their_mass():
    record = called(("classify", RESULT))
    assert len(worlds(record, marginal_outcomes=2)) == 2
    assert len(worlds(record, marginal_mass=0.85)) == 2
    assert len(worlds(record, marginal_mass=0.55)) == 1


def test_several_tools_give_their_likeliest_joint_outcomes():
    tone = {"probs": {"calm": 0.8, "angry": 0.2}}
    record = called(("classify", RESULT), ("clock", "12:00"), ("classify", tone))
    found = worlds(record, marginal_outcomes=3)
    assert {world.given: pytest.approx(world.weight) for world in found} == {
        ("versicolor", "calm"): 0.48,
        ("virginica", "calm"): 0.24,
        ("versicolor", "angry"): 0.12,
    }
    texts = [message.content for message in found[2].request.messages[-3:]]
    assert texts == [json.dumps(RESULT), "12:00", '{"probs": {"angry": 0.8, "calm": 0.2}}']


def test_a_tool_that_cannot_be_varied_is_not_passed_over():
    record = called(("classify", RESULT), ("price", {"estimate": 9, "std": 2}))
    assert "deterministic" in worlds(record, {"price": {"resolution": 1}})
    assert len(worlds(record, {"price": {"kind": "deterministic"}})) == 3
