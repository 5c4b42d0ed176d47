"""Records become turns."""

from datetime import UTC, datetime, timedelta

import pytest

from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.records import read_record
from sidecar.traces import checked_record, timed, turn_of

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


def test_a_record_without_an_id_keeps_the_id_that_release_0_1_gave_it():
    found = turn(time="2026-12-25T12:00:00", tools=[{"name": "f", "result": 1}])

    assert found.id == "f5a89fd9adef8127b00900aab3caff43"


REPLY = {"role": "assistant", "content": "A."}


def of_messages(*messages, **fields):
    return turn_of(checked_record({"messages": list(messages), **fields}))


def steps(found):
    return [(step.kind, step.tool) for step in found.steps]


def test_messages_alone_give_the_last_turn_and_keep_the_earlier_ones_as_context():
    greeting = {"role": "assistant", "content": "Hello."}
    parts = {"role": "user", "content": [{"type": "text", "text": "And this?"}]}
    thinking = MESSAGES[1] | {"content": "Let me see."}
    reply = {"role": "assistant", "content": [{"type": "text", "text": "B."}]}

    found = of_messages(greeting, *MESSAGES, REPLY, parts, thinking, MESSAGES[2], reply)

    assert (found.question, found.answer, len(found.tools)) == ("And this?", "B.", 1)
    assert steps(found) == [("model", None), ("tool", 0), ("model", None)]
    assert [step.text for step in found.steps] == ["Let me see.", None, None]
    assert [bool(message.tool_calls) for message in found.request.messages].count(True) == 2


@pytest.mark.parametrize("content", ["", None, []])
def test_an_empty_reply_is_an_answer(content):
    found = of_messages(MESSAGES[0], {"role": "assistant", "content": content})

    assert (found.answer, [message.role for message in found.request.messages]) == ("", ["user"])


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({}, "missing required field `question`"),
        ({"question": "Q?", "messages": []}, "missing required field `answer`"),
        ({"messages": MESSAGES[:1]}, "role `user`, so there is no reply"),
        ({"messages": MESSAGES[:2]}, "a tool call, so there is no reply"),
        ({"messages": MESSAGES}, "role `tool`, so there is no reply"),
        ({"messages": [MESSAGES[0], {"text": "A."}]}, "no known `role`"),
        ({"messages": [REPLY]}, "no question"),
        ({"tags": {f"t{n}": "x" for n in range(33)}}, "at most 32 tags"),
        ({"tags": {"n" * 65: "x"}}, "1 to 64 characters"),
        ({"tags": {"a:b": "x"}}, "no colon"),
        ({"tags": {"release": "x" * 201}}, "'release' in `tags` has at most 200"),
        ({"tags": {"release": ["x"]}}, "'release' in `tags` must be text"),
        *(
            ({"signals": {"match": value}}, "'match' in `signals` must be a finite number")
            for value in (None, "NaN", "-Infinity", "high", [1], 10**400)
        ),
    ],
)
def test_a_refusal_names_its_cause(record, cause):
    with pytest.raises(InvalidInputError, match=cause):
        checked_record(record)


def test_tags_are_text_and_the_user_is_kept():
    found = turn(tags={"release": 7, "beta": True, "prompt": None}, user_id="u1")

    assert (found.tags, found.user_ids) == ({"release": "7", "beta": "true"}, ("u1",))


def test_tools_alone_each_follow_a_model_step():
    found = turn(tools=[{"name": "a"}, {"name": "b"}])

    assert steps(found) == [
        ("model", None),
        ("tool", 0),
        ("model", None),
        ("tool", 1),
        ("model", None),
    ]


def test_tools_beside_messages_take_the_place_of_their_calls_and_the_rest_come_first():
    used = [{"name": "classify", "error": "timed out"}, {"name": "search", "result": []}]

    found = of_messages(*MESSAGES, REPLY, tools=used)

    assert steps(found) == [("tool", 1), ("model", None), ("tool", 0), ("model", None)]
    assert found.tools[0].error == "timed out"


def test_messages_of_earlier_turns_alone_lend_no_tools_to_the_question():
    found = turn(question="Why?", answer="Because.", messages=[*MESSAGES, REPLY])

    assert (found.tools, found.request.messages[-1].content) == ((), "Why?")


@pytest.mark.parametrize(
    ("reason", "finish"),
    [("stop", None), ("length", "length"), ("content_filter", "filtered"), ("error", "broken")],
)
def test_a_record_can_say_that_its_reply_was_cut(reason, finish):
    assert turn(finish_reason=reason).steps[-1].finish == finish
    assert of_messages(MESSAGES[0], REPLY | {"finish_reason": reason}).steps[-1].finish == finish


def test_messages_that_cannot_be_replayed_are_still_kept_with_their_failures():
    image = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}

    found = of_messages(*MESSAGES[:2], MESSAGES[2] | {"is_error": True}, REPLY, image, REPLY)

    kept = found.partial_request.messages
    assert (found.request, kept[-1].content) == (None, "[image]")
    assert [message.failed for message in kept] == [False, False, True, False, False]


NOW = datetime(2026, 12, 25, 12, tzinfo=UTC)


def received(**offset):
    naive = (NOW + timedelta(**offset)).replace(tzinfo=None)
    return timed(turn(time=naive.isoformat()), NOW)


@pytest.mark.parametrize("hours", [-12, -5, -3.5, 0, 5.75, 9, 14])
def test_a_time_without_a_zone_that_is_the_present_somewhere_is_the_present(hours):
    found = received(hours=hours, seconds=-20)

    assert (found.time, found.time_slack) == (NOW - timedelta(seconds=20), timedelta())
    assert timed(found, NOW) == found


def test_any_other_time_without_a_zone_is_kept_and_is_old_only_if_it_is_old_in_every_zone():
    delayed, past = received(hours=-5, minutes=-20), received(days=-3)

    assert delayed.time == NOW - timedelta(hours=5, minutes=20)
    assert delayed.time + delayed.time_slack > NOW
    assert past.time + past.time_slack == NOW - timedelta(days=2.5)


@pytest.mark.parametrize(
    "time", ["9999-06-01T00:00:00Z", "2026-12-25T13:00:00Z", "1970-01-21T00:00:00Z"]
)
def test_an_impossible_time_is_dropped(time):
    assert timed(turn(time=time), NOW).time is None
