"""A turn's steps and tags, which are the same whether it comes as a trace or as a record."""

import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.traces import checked_record, turn_of
from tests.support.captures import CAPTURES, Capture
from tests.support.otlp import IRIS, Trace, asks, returns, text
from tests.support.traced import CONVENTIONS, outline, traced
from tests.support.turns import AGENT, CALL, QUESTION, turns_in, turns_of

RESULTS = [
    "",
    "Error: timed out",
    '{"total": 40}',
    "[]",
    '{"content": [{"type": "text", "text": "offline"}], "isError": true}',
]
ROUND = st.tuples(
    st.sampled_from([None, "One moment."]),
    st.lists(st.sampled_from(RESULTS), min_size=1, max_size=3),
)


def shape(turn):
    return [(step.kind, step.name, step.parent) for step in turn.steps]


@settings(max_examples=60, derandomize=True)
@given(
    turns=st.lists(st.lists(ROUND, max_size=3), min_size=1, max_size=3),
    convention=st.sampled_from(CONVENTIONS),
    tool_spans=st.booleans(),
)
def test_a_conversation_gives_the_same_turn_as_a_record_and_as_a_trace(
    turns, convention, tool_spans
):
    messages = [{"role": "system", "content": "Help."}]
    for number, rounds in enumerate(turns):
        messages.append({"role": "user", "content": f"Q{number}"})
        for said, results in rounds:
            ids = [f"c{len(messages)}-{place}" for place in range(len(results))]
            function = [{"name": "f", "arguments": json.dumps({"key": each})} for each in ids]
            calls = [{"id": each, "function": f} for each, f in zip(ids, function, strict=True)]
            messages.append({"role": "assistant", "content": said, "tool_calls": calls})
            for each, result in zip(ids, results, strict=True):
                messages.append({"role": "tool", "tool_call_id": each, "content": result})
        messages.append({"role": "assistant", "content": f"A{number}"})
    offered = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]

    record = turn_of(checked_record({"messages": messages, "tool_definitions": offered}))
    [trace] = turns_of(traced(messages, convention, tool_spans, offered).spans)

    assert outline(trace) == outline(record)


def _chat_completions(capture):
    last = capture.model_requests[-1]
    return last.get("body", last)


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_a_capture_has_the_steps_of_the_record_of_its_last_request(capture):
    turn, sent = turns_in(capture.bodies)[-1], _chat_completions(capture)
    assert turn.steps[-1].kind == "model"
    assert sorted(s.tool for s in turn.steps if s.kind == "tool") == list(range(len(turn.tools)))
    if turn.request is None:
        return
    searches = [{"name": use.name} for use in turn.tools if use.retriever]
    messages = sent.get("messages") or sent["input"]

    record = turn_of(checked_record({"messages": messages, "answer": "A.", "tools": searches}))

    def steps(found):
        return [(s.kind, s.name if s.kind == "tool" else s.text, s.parent) for s in found.steps]

    assert steps(turn) == steps(record)


@pytest.mark.parametrize(
    "library",
    sorted({each.name.split("/")[0] for each in CAPTURES} - {"openinference-openai-sdk137"}),
)
def test_model_steps_have_their_times_and_tokens_in_every_library(library):
    [turn] = turns_in(Capture(f"{library}/classifier").bodies)

    first, _, reply = turn.steps
    assert (first.input_tokens, first.output_tokens) == (90, 30)
    assert first.start < first.end <= reply.start + timedelta(milliseconds=2)
    assert reply.end == turn.time


def test_a_sub_agent_is_listed_inside_its_tool_with_its_own_calls():
    trace, call = Trace(), asks(("outer", "ask_botanist", {}))
    trace.chat([QUESTION], None, model="busy", at=(1, 5))
    trace.chat([QUESTION], call, model="big", at=(10, 20))
    tool = trace.tool("ask_botanist", {}, "Versicolor", "outer", at=(25, 75))
    named = AGENT | {"gen_ai.agent.name": "botanist", "error.type": "Timeout"}
    inside = {"parent": trace.span("agent", named, parent=tool["spanId"], at=(26, 74))["spanId"]}
    prompt = [text("user", "Classify 5.1")]
    trace.chat(prompt, CALL, model="small", at=(30, 40), **inside)
    trace.tool("classify", {"x": 1}, IRIS, "a", at=(45, 50), **inside)
    trace.chat(
        [*prompt, CALL, returns("a", IRIS)], "Versicolor", model="small", at=(60, 70), **inside
    )
    trace.chat(
        [QUESTION, call, returns("outer", "Versicolor")], "So it is.", model="big", at=(80, 90)
    )
    trace.root(AGENT)

    [turn] = turns_of(trace.spans)

    assert shape(turn) == [
        ("model", "busy", None),
        ("model", "big", None),
        ("tool", "ask_botanist", None),
        ("agent", "botanist", 2),
        ("model", "small", 3),
        ("tool", "classify", 3),
        ("model", "small", 3),
        ("model", "big", None),
    ]
    assert [step.error for step in turn.steps if step.error] == ["429 Too Many Requests", "Timeout"]
    assert [step.text for step in turn.steps if step.text] == ["Versicolor"]


def test_a_sub_agent_with_no_span_around_it_belongs_to_the_tool_that_was_awaited():
    trace = Trace()
    trace.chat([QUESTION], CALL, model="big")
    trace.chat([text("system", "Botanist."), text("user", "5.1")], "Setosa", model="small")
    trace.chat([QUESTION, CALL, returns("a", "Setosa")], "So it is.", model="big")

    assert [parent for _, _, parent in shape(turns_of(trace.spans)[0])] == [None, None, 1, None]


def _response(**body):
    return {"openinference.span.kind": "LLM", "output.value": json.dumps(body)}


HALF = [
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "It"}]}
]
SAYS = {"gen_ai.output.messages": json.dumps([text("assistant", "It")])}


@pytest.mark.parametrize(
    ("attributes", "finish"),
    [
        (SAYS | {"gen_ai.response.finish_reasons": ["end_turn"]}, None),
        (SAYS | {"gen_ai.response.finish_reasons": ["MAX_TOKENS"]}, "length"),
        (SAYS | {"gen_ai.response.finish_reasons": ["guardrail_intervened"]}, "filtered"),
        (SAYS | {"error.type": "ReadTimeout"}, "broken"),
        (
            {"gen_ai.output.messages": [text("assistant", "It") | {"finish_reason": "error"}]},
            "broken",
        ),
        (
            {"gen_ai.completion.0.content": "It", "gen_ai.completion.0.finish_reason": "length"},
            "length",
        ),
        (_response(role="assistant", content="It", stop_reason="refusal"), "filtered"),
        (_response(output=HALF, status="completed"), None),
        (_response(output=HALF, status="in_progress"), "broken"),
        (_response(choices=[{"message": {"content": "It"}, "finish_reason": None}]), "broken"),
        (
            _response(
                output=HALF, status="incomplete", incomplete_details={"reason": "max_output_tokens"}
            )
            | {"llm.finish_reason": "stop"},
            "length",
        ),
        (
            {
                "ai.operationId": "ai.streamText.doStream",
                "ai.response.text": "It",
                "ai.response.finishReason": "content-filter",
            },
            "filtered",
        ),
        (
            {
                "langfuse.observation.type": "generation",
                "langfuse.observation.output": "It",
                "langfuse.observation.level": "ERROR",
            },
            "broken",
        ),
    ],
)
def test_a_reply_that_stopped_early_says_why(attributes, finish):
    trace = Trace()
    trace.span("chat", attributes)

    [turn] = turns_of(trace.spans)

    assert (turn.answer, turn.steps[-1].finish) == ("It", finish)


def test_a_prompt_that_lost_its_end_never_ends_with_an_older_question():
    trace = Trace()
    whole = json.dumps([text("user", "Hello"), text("assistant", "Hi, how are you?"), QUESTION])
    trace.chat([], "Setosa.", {"gen_ai.input.messages": whole[: whole.index("how")]})

    [turn] = turns_of(trace.spans)

    said = [(message.role, message.content) for message in turn.partial_request.messages]
    assert (turn.request, said) == (
        None,
        [("user", "Hello"), ("assistant", "Hi, "), ("user", None)],
    )
