import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.domain.chat import ToolCall
from sidecar.providers.local.tool_call_text import split_calls, write_calls

PAY = ToolCall("pay", {"id": 1})
LOOK = ToolCall("look.up", {})
CALL = '{"name": "pay", "arguments": {"id": 1}}'


@pytest.mark.parametrize(
    ("reply", "prose", "calls"),
    [
        (f"<tool_call>\n{CALL}\n</tool_call>", "", [PAY]),
        (f"<tool_call>{CALL}", "", [PAY]),
        (f'<tool_call>[{CALL}, {{"name": "look.up"}}]</tool_call>', "", [PAY, LOOK]),
        (f"Sure.<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>", "Sure.", [PAY, PAY]),
        ('<tool_call>{"name": "pay", "arguments": "{\\"id\\": 1}"}</tool_call>', "", [PAY]),
        ("<tool_call>[]</tool_call>", "", []),
        ('{"name": "pay", "parameters": {"id": 1}}', "", [PAY]),
        (f'<|python_tag|>{CALL}; {{"name": "look.up", "parameters": {{}}}}', "", [PAY, LOOK]),
        ('<function=pay>{"id": 1}</function>', "", [PAY]),
        (f"[TOOL_CALLS] [{CALL}]", "", [PAY]),
        ('[TOOL_CALLS]pay[ARGS]{"id": 1}[TOOL_CALLS]look.up[CALL_ID]a1[ARGS]{}', "", [PAY, LOOK]),
        (f"<think>{CALL}</think><tool_call>{CALL}</tool_call>", f"<think>{CALL}</think>", [PAY]),
        (f"<think><tool_call>{CALL}</think>No.", f"<think><tool_call>{CALL}</think>No.", []),
    ],
)
def test_the_calls_of_each_family_are_read(reply, prose, calls):
    assert split_calls(reply, ["pay"]) == (prose, tuple(calls))


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "Ada", "age": 36}',
        f"{CALL} is how you would call it.",
        '<tool_call>{"name": "pay", "argu',
        '<tool_call>{"name": 7}</tool_call>',
        "<tool_call>" + "[" * 5000,
        "[]",
        "42",
    ],
)
def test_what_is_not_a_call_stays_prose(reply):
    assert split_calls(reply, ["pay"]) == (reply, ())


def test_a_call_holds_only_what_can_be_stored():
    _, [call] = split_calls('<tool_call>{"name": "a", "arguments": {"x\\u0000": NaN}}', [])
    assert call.arguments == {"x\ufffd": None}


words = st.text(st.characters(codec="utf-8", min_codepoint=1)) | st.just("</tool_call>")


@given(st.lists(st.builds(ToolCall, words, st.dictionaries(words, words | st.integers()))))
def test_written_calls_are_read_back(calls):
    assert split_calls(write_calls(calls), []) == ("", tuple(calls))
