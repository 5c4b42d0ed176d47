"""A turn is replayed with all that bound its model, or not at all."""

import json

import pytest

from sidecar.config.resample import BackendSettings
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.evidence.replay import first_call, request_before
from sidecar.providers.needs import find_replay
from sidecar.traces.shapes.calls import merge_calls, read_request
from tests.support.otlp import Trace, text
from tests.support.turns import turns_of

BACKENDS = [BackendSettings(kind="openai", base_url="http://127.0.0.1:1/v1")]
FOLLOW_UP = text("user", "And the second one?")
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}}
USER = {"role": "user", "content": "Refund order 7."}


def turn_with(messages, attributes=None):
    trace = Trace()
    trace.chat(messages, '{"ok": true}', attributes)
    trace.root()
    [turn] = turns_of(trace.spans)
    return turn


@pytest.mark.parametrize(
    ("earlier", "attributes", "reason"),
    [
        ([], {"gen_ai.request.previous_response.id": "resp_1"}, "previous_response_id"),
        ([{"role": "assistant", "parts": [{"type": "compaction", "id": "c"}]}], {}, "compacted"),
        ([], {"gen_ai.output.type": "json"}, "schema that was not recorded"),
    ],
)
def test_a_turn_without_its_context_is_not_replayed_and_says_why(earlier, attributes, reason):
    turn = turn_with([*earlier, FOLLOW_UP], attributes)
    assert reason in find_replay(turn, BACKENDS)
    assert (turn.question, turn.answer) == ("And the second one?", '{"ok": true}')


def test_json_that_the_prompt_asks_for_is_replayed_and_marked():
    attributes = {"gen_ai.output.type": "json", "gen_ai.request.reasoning.level": "LOW"}
    request = turn_with([text("system", "Reply in JSON."), FOLLOW_UP], attributes).request
    assert (request.response_format, request.schema_unknown) == ({"type": "json_object"}, True)
    assert request.reasoning_effort == "low"


@pytest.mark.parametrize(
    "body",
    [
        {"input": [{"type": "compaction", "encrypted_content": "x"}, USER]},
        {"input": [{"type": "item_reference", "id": "msg_1"}, USER]},
        {"input": [USER], "prompt": {"id": "pmpt_1"}},
        {"contents": [USER], "cached_content": "cachedContents/1"},
    ],
)
def test_what_the_provider_holds_is_a_flaw_in_any_view_of_the_call(body):
    plain = read_request({"messages": [USER]})
    assert (plain.flaw, merge_calls(plain, read_request(body)).flaw) == (None, "opaque_context")


@pytest.mark.parametrize(
    ("given", "choice", "allowed"),
    [
        ("auto", None, ()),
        ({"type": "auto"}, None, ()),
        ("none", "none", ()),
        ("required", "required", ()),
        ({"type": "any"}, "required", ()),
        ({"any": {}}, "required", ()),
        ({"type": "function", "function": {"name": "pay"}}, "required", ("pay",)),
        ({"type": "function", "name": "pay"}, "required", ("pay",)),
        (json.dumps({"type": "tool", "toolName": "pay"}), "required", ("pay",)),
        ({"tool": {"name": "pay"}}, "required", ("pay",)),
        ({"mode": "ANY", "allowed_function_names": ["pay", "ask"]}, "required", ("pay", "ask")),
        ({"type": "allowed_tools", "mode": "auto", "tools": [{"name": "pay"}]}, None, ("pay",)),
    ],
)
def test_the_choice_of_tools_is_read_in_each_provider_s_words(given, choice, allowed):
    call = read_request({"messages": [USER], "tool_choice": given})
    assert (call.tool_choice, call.allowed_tools) == (choice, allowed)


@pytest.mark.parametrize(
    "settings",
    [
        {"reasoning": {"effort": "high"}, "text": {"format": {"name": "r", "schema": SCHEMA}}},
        {"output_config": {"effort": "high", "format": {"type": "json_schema", "schema": SCHEMA}}},
        {"thinking_config": {"thinking_level": "HIGH"}, "response_json_schema": SCHEMA},
    ],
)
def test_effort_schema_and_strictness_are_read(settings):
    call = read_request({"messages": [USER], "tools": [{"name": "pay", "strict": True}]} | settings)
    assert (call.reasoning_effort, call.definitions[0].strict) == ("high", True)
    assert call.response_format["json_schema"]["schema"] == SCHEMA


def test_each_call_of_a_turn_keeps_its_own_choice_of_tools():
    call = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    asking = {"role": "assistant", "tool_calls": [call]}
    result = {"role": "tool", "tool_call_id": "c1", "content": "paid"}
    trace = Trace()
    for messages, choice, reply in (
        ([USER], "required", asking),
        ([USER, asking, result], "none", {"role": "assistant", "content": "Done."}),
    ):
        body = {"model": "m", "messages": messages, "tools": [{"name": "pay"}]}
        attributes = {
            "openinference.span.kind": "LLM",
            "input.value": json.dumps(body | {"tool_choice": choice}),
            "output.value": json.dumps({"choices": [{"message": reply}]}),
        }
        trace.span("ChatCompletion", attributes)
    trace.root()
    [turn] = turns_of(trace.spans)
    assert (first_call(turn).tool_choice, turn.request.tool_choice) == ("required", "none")


@pytest.mark.parametrize(
    ("choice", "allowed", "kept"),
    [("none", (), None), ("required", ("ask",), None), ("required", ("pay",), "required")],
)
def test_an_earlier_step_is_not_bound_by_a_choice_that_it_broke(choice, allowed, kept):
    messages = (
        Message("user", "Pay."),
        Message("assistant", None, (ToolCall("pay", {}, "c1"),)),
        Message("tool", "paid", tool_call_id="c1"),
    )
    earlier = request_before(ChatRequest(messages, tool_choice=choice, allowed_tools=allowed), 1)
    assert (earlier.messages, earlier.tool_choice) == (messages[:1], kept)
