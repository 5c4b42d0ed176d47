"""Records become turns."""

from datetime import UTC, datetime

from sidecar.domain.record import read_record
from sidecar.traces import turn_of

CALL = {"id": "c", "type": "function", "function": {"name": "classify", "arguments": '{"x": 1}'}}
MESSAGES = [
    {"role": "user", "content": "Which?"},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c", "content": '{"label": "a"}'},
]


def turn(**fields):
    return turn_of(read_record({"question": "Which?", "answer": "A.", **fields}))


def test_without_an_id_the_content_decides_it():
    assert turn(id="a1").id == "a1"
    assert turn().id == turn().id != turn(answer="B.").id
    assert turn().service == "default"


def test_a_time_is_in_utc_whether_or_not_it_has_a_zone():
    noon = datetime(2026, 12, 25, 12, tzinfo=UTC)

    assert turn(time="2026-12-25T13:00:00+01:00").time == turn(time="2026-12-25T12:00:00").time
    assert turn(time="2026-12-25T12:00:00").time == noon


def test_plain_chat_is_replayed_from_its_question_but_a_tool_needs_the_messages():
    with_tool = turn(tools=[{"name": "classify", "result": "{'label': 'a'}"}])

    assert [message.content for message in turn().request.messages] == ["Which?"]
    assert with_tool.tools[0].result == {"label": "a"}
    assert (with_tool.request, "messages" in with_tool.gaps["request"]) == (None, True)


def test_messages_give_the_request_without_the_answer_and_the_tools_if_none_are_listed():
    found = turn(
        messages=[*MESSAGES, {"role": "assistant", "content": "A."}],
        tool_definitions=[{"type": "function", "function": {"name": "classify"}}],
    )

    assert [message.role for message in found.request.messages] == ["user", "assistant", "tool"]
    assert [tool.name for tool in found.request.tools] == ["classify"]
    assert [(use.arguments, use.result) for use in found.tools] == [({"x": 1}, {"label": "a"})]


def test_logprobs_that_json_cannot_hold_are_kept_as_unusable():
    tokens = turn(token_logprobs=[-0.1, "-Infinity", None, -9999]).tokens

    assert [token.logprob for token in tokens] == [-0.1, None, None, -9999]


def test_messages_that_stop_at_the_question_are_completed_with_the_offered_tools_results():
    used = [
        {"name": "search", "result": [{"text": "In the prompt already.", "score": 0.8}]},
        {"name": "classify", "arguments": {"x": 1}, "result": {"label": "a"}},
    ]
    offered = [{"type": "function", "function": {"name": "classify"}}]
    fields = {"question": "Which?", "answer": "A.", "tools": used, "tool_definitions": offered}

    question, call, result = turn_of(
        read_record(fields | {"messages": MESSAGES[:1]})
    ).request.messages

    assert question.content == "Which?"
    assert [(each.name, each.arguments) for each in call.tool_calls] == [("classify", {"x": 1})]
    assert (result.content, result.tool_call_id) == ('{"label": "a"}', call.tool_calls[0].id)
