"""Shapes that the libraries write in cases that the captures do not hold."""

import json

import pytest

from tests.support.otlp import IRIS, Trace, asks, key_values, text
from tests.support.turns import turns_of

QUESTION = {"role": "user", "content": "Which species?"}
REPLY = {"role": "assistant", "content": "Versicolor."}


def outcome(trace, **options):
    [turn] = turns_of(trace.spans, **options)
    return turn.question, turn.answer, [(use.name, use.arguments, use.result) for use in turn.tools]


def raw_call(trace, request, response, **options):
    attributes = {
        "openinference.span.kind": "LLM",
        "input.value": json.dumps({"model": "m", **request}),
        "output.value": json.dumps(response),
    }
    return trace.span("call", attributes, **options)


def documents(prefix, scores):
    return {f"{prefix}.{index}.document.score": score for index, score in enumerate(scores)}


@pytest.mark.parametrize(
    "exchange",
    [
        [
            {"role": "model", "parts": [{"function_call": {"name": "f", "args": {"x": 1}}}]},
            {"role": "user", "parts": [{"function_response": {"name": "f", "response": IRIS}}]},
        ],
        [
            {"role": "assistant", "content": [{"toolUse": {"name": "f", "input": {"x": 1}}}]},
            {"role": "user", "content": [{"toolResult": {"content": [{"json": IRIS}]}}]},
        ],
        [
            {"role": "assistant", "function_call": {"name": "f", "arguments": '{"x": 1}'}},
            {"role": "function", "name": "f", "content": repr(IRIS)},
        ],
        [
            {"type": "ai", "data": {"type": "ai", "tool_calls": [{"name": "f", "args": {"x": 1}}]}},
            {"lc": 1, "kwargs": {"type": "tool", "content": json.dumps(IRIS)}},
        ],
    ],
    ids=["Gemini", "Bedrock", "OpenAI functions", "LangChain"],
)
def test_other_shapes_of_a_tool_exchange(exchange):
    trace = Trace()
    trace.chat([QUESTION, *exchange], REPLY)

    assert outcome(trace) == ("Which species?", "Versicolor.", [("f", {"x": 1}, IRIS)])


def test_reasoning_and_further_choices_are_not_the_answer():
    trace, reply = Trace(), text("assistant", "Versicolor.")
    reply["parts"].insert(0, {"type": "reasoning", "content": "Let me think."})
    trace.chat([QUESTION], "", {"gen_ai.output.messages": [reply, text("assistant", "Setosa.")]})

    assert outcome(trace) == ("Which species?", "Versicolor.", [])


@pytest.mark.parametrize(
    "events",
    [
        {
            "gen_ai.user.message": {"content": "Which species?"},
            "gen_ai.choice": {"message": json.dumps(REPLY)},
        },
        {
            "gen_ai.content.prompt": {"gen_ai.prompt": json.dumps([QUESTION])},
            "gen_ai.content.completion": {"gen_ai.completion": json.dumps([REPLY])},
        },
        {
            "gen_ai.client.inference.operation.details": {
                "gen_ai.input.messages": [QUESTION],
                "gen_ai.output.messages": [REPLY],
            }
        },
    ],
)
def test_messages_in_span_events(events):
    trace = Trace()
    listed = [{"name": name, "attributes": key_values(fields)} for name, fields in events.items()]
    trace.span("chat m", {"gen_ai.request.model": "m"}, events=listed)

    assert outcome(trace) == ("Which species?", "Versicolor.", [])


def test_a_conversation_that_the_server_holds_is_put_together_from_its_calls():
    trace = Trace()
    call = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": json.dumps(IRIS)}
    final = {"id": "r2", "output": [{"type": "message", **REPLY}]}
    raw_call(trace, {"input": "Which species?"}, {"id": "r1", "output": [call]})
    raw_call(trace, {"input": [result], "previous_response_id": "r1"}, final)

    [turn] = turns_of(trace.spans)

    assert outcome(trace) == ("Which species?", "Versicolor.", [("f", {}, IRIS)])
    assert [message.role for message in turn.request.messages] == ["user", "assistant", "tool"]


def test_a_history_that_only_the_server_holds_is_not_replayed():
    trace = Trace()
    request = {"input": "And that one?", "previous_response_id": "r0"}
    raw_call(trace, request, {"output": [{"type": "message", **REPLY}]})

    [turn] = turns_of(trace.spans)

    assert (turn.question, turn.request) == ("And that one?", None)
    assert "previous_response_id" in turn.gaps["request"]


def test_a_raw_call_gives_its_response_format_stop_and_odd_logprobs():
    trace, wanted = Trace(), {"type": "json_schema", "json_schema": {"name": "r", "schema": {}}}
    logprobs = [{"token": "a", "logprob": each} for each in (-9999.0, float("-inf"), None)]
    choice = {"message": REPLY, "logprobs": {"content": logprobs}}
    request = {"messages": [QUESTION], "response_format": wanted, "stop": "\n"}
    raw_call(trace, request, {"choices": [choice]})

    [turn] = turns_of(trace.spans)

    assert (turn.request.response_format, turn.request.stop) == (wanted, ("\n",))
    assert [token.logprob for token in turn.tokens] == [-9999.0, None, None]


def test_a_reranker_replaces_the_retrieval_before_it():
    trace, kind = Trace(), "openinference.span.kind"
    trace.span("search", {kind: "RETRIEVER", **documents("retrieval.documents", [0.5, 0.4])})
    trace.span("rerank", {kind: "RERANKER", **documents("reranker.output_documents", [0.9])})
    trace.chat([QUESTION], REPLY)

    assert outcome(trace)[2] == [("search", None, [{"score": 0.9}])]


@pytest.mark.parametrize(
    ("prompt", "question"),
    [
        ("Context: Returns take 30 days.\nQuestion: return policy", "return policy"),
        ("What is the return policy?", "What is the return policy?"),
    ],
)
def test_a_query_is_the_question_only_when_the_message_is_a_filled_template(prompt, question):
    trace = Trace()
    found = {"retrieval.documents.0.document.content": "Returns take 30 days."}
    asked = {"openinference.span.kind": "RETRIEVER", "input.value": "return policy"}
    trace.span("search", asked | found)
    trace.chat([text("user", prompt)], "30 days.")

    assert outcome(trace)[0] == question


def test_pydantic_ais_output_tool_is_the_answer():
    trace = Trace()
    trace.chat([QUESTION], asks(("c", "final_result", {"species": "setosa"})))

    assert outcome(trace, scope="pydantic-ai") == ("Which species?", '{"species":"setosa"}', [])


def test_openlit_names_parallel_calls_with_content_off():
    trace, chat = Trace(), {"gen_ai.operation.name": "chat"}
    called = {"gen_ai.tool.name": "f, g", "gen_ai.tool.args": '{"a": 1, "b": 2}, {"c": 3}'}
    trace.span("chat", chat | called)
    trace.span("chat", chat | {"gen_ai.response.finish_reasons": ["stop"]})

    assert outcome(trace)[2] == [("f", {"a": 1, "b": 2}, None), ("g", {"c": 3}, None)]


def test_a_streamed_langfuse_reply_that_is_json_stays_text():
    trace, prefix = Trace(), "langfuse.observation"
    fields = {"type": "generation", "input": json.dumps([QUESTION]), "output": '{"route": "a"}'}
    trace.span("call", {f"{prefix}.{key}": value for key, value in fields.items()})

    assert outcome(trace)[1] == '{"route": "a"}'


def test_other_languages_can_set_the_sdks_attributes_on_any_span():
    trace = Trace()
    trace.turn("Which species?", "Versicolor.", result="versicolor")
    trace.root(
        {
            "sidecar.answer.logprobs": [-0.5, -0.1],
            "sidecar.call.logprobs": "[-0.2]",
            "sidecar.tool.probabilities": json.dumps(IRIS["probabilities"]),
        }
    )

    [turn] = turns_of(trace.spans)

    assert [token.logprob for token in turn.tokens + turn.call_tokens] == [-0.5, -0.1, -0.2]
    assert [use.declared_probabilities for use in turn.tools] == [IRIS["probabilities"]]


def test_a_plain_completion_has_a_prompt_in_place_of_messages():
    trace = Trace()
    fields = {"llm.prompts": ["Which species?"], "output.value": "Versicolor."}
    trace.span("OpenAI.complete", {"openinference.span.kind": "LLM", **fields})

    assert outcome(trace) == ("Which species?", "Versicolor.", [])


def test_a_tool_call_that_litellm_left_on_the_apps_span_does_not_hide_the_reply():
    trace = Trace()
    written = {
        "litellm.call_id": "2",
        "gen_ai.completion.0.function_call.name": "classify",
        "gen_ai.response.finish_reasons": '["stop"]',
    }
    trace.chat([QUESTION], REPLY, written, parent=None)

    assert outcome(trace) == ("Which species?", "Versicolor.", [])
