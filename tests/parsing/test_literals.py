"""Tool results, back from the text that they were turned into."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.parsing.literals import parse_value

TEXT = st.text(st.sampled_from("ab '\"\\\n{}[]é") | st.just("N"), max_size=6) | st.just("None")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.floats(-1e9, 1e9) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)


def block(text):
    return {"type": "text", "text": text}


@given(VALUES, st.sampled_from([repr, json.dumps, lambda value: json.dumps(json.dumps(value))]))
def test_a_value_comes_back_from_its_json_or_its_repr(inner, write):
    assert parse_value(write({"result": inner})) == {"result": inner}


@pytest.mark.parametrize(
    ("given_value", "value"),
    [
        ("{'p': np.float32(0.5), 'c': np.str_('a')}", {"p": 0.5, "c": "a"}),
        ("array([[0.2, 0.8]], dtype=float32)", [[0.2, 0.8]]),
        ("('cat', -0.9)", ["cat", -0.9]),
        ("{0: 0.1, 1: nan}", {"0": 0.1, "1": None}),
        ("Prediction(label='cat', score=0.9)", {"label": "cat", "score": 0.9}),
        ("0.93", 0.93),
        ([block('{"a": 1}')], {"a": 1}),
        ([block('{"a": 1}'), block('{"a": 2}')], [{"a": 1}, {"a": 2}]),
        ([block("One."), block("Two.")], "One.\nTwo."),
        (json.dumps({"content": [block("{'a': 1}")], "isError": False}), {"a": 1}),
        ({"content": [block("Done")], "structuredContent": {"a": 1}}, {"a": 1}),
    ],
)
def test_wrappers_are_undone(given_value, value):
    assert parse_value(given_value) == value


@pytest.mark.parametrize(
    "value",
    [
        "It is warm (20 C)",
        "007",
        "[INFO] done",
        '{"cut": [1, ',
        "print('a')",
        "[" * 5000,
        "[" + "-" * 20_000 + "1]",
        "[9**9**9]",
        {"content": [{"type": "image"}]},
    ],
    ids=range(9),
)
def test_anything_else_stays_as_it_is(value):
    assert parse_value(value) == value
