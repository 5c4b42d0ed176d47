"""The rebuilt request is the one that the app really sent."""

import json

import pytest

from tests.support.captures import CAPTURES
from tests.support.otlp import Trace, asks, returns, text
from tests.support.turns import turns_in, turns_of

# The prompt is hidden, or lost attributes to the count limit.
NO_PROMPT = ("content_off", "sdk137/long_history", "legacy/long_history")
# These record a result as a value, so its spacing as text is unknown.
RESULT_AS_VALUE = ("openinference-openai/genai_semconv_only",)
# pydantic-ai wraps an error's text after it is traced.
UNTRACED_WRAPPER = "pydantic-ai/parallel_error"


def sent_messages(body):
    """(role, text, calls, call id) for each message of a request to any of the three APIs."""
    system = body.get("system") or body.get("instructions")
    messages = [("system", system, [], None)] if system else []
    for item in body.get("messages") or body["input"]:
        if item.get("type") == "function_call":
            call = (item["call_id"], item["name"], json.loads(item["arguments"]))
            messages.append(("assistant", None, [call], None))
        elif item.get("type") == "function_call_output":
            messages.append(("tool", item["output"], [], item["call_id"]))
        else:
            messages += sent_message(item)
    return messages


def sent_message(item):
    content = item.get("content")
    blocks = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    results = [block for block in blocks if block["type"] == "tool_result"]
    if results:
        return [("tool", block["content"], [], block["tool_use_id"]) for block in results]
    calls = [(b["id"], b["name"], b["input"]) for b in blocks if b["type"] == "tool_use"] + [
        (call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
        for call in item.get("tool_calls", [])
    ]
    said = "".join(block.get("text", "") for block in blocks) or None
    return [(item["role"], said, calls, item.get("tool_call_id"))]


def rebuilt_messages(request):
    return [
        (m.role, m.content, [(c.id, c.name, c.arguments) for c in m.tool_calls], m.tool_call_id)
        for m in request.messages
    ]


def sent_tools(body):
    tools = [tool.get("function", tool) for tool in body.get("tools", [])]
    return [(t["name"], t["description"], t.get("parameters") or t["input_schema"]) for t in tools]


def final_requests(capture):
    """The last request of each turn: the next one has another question, or there is none."""
    bodies = [request["body"] for request in capture.model_requests]
    by_question = {
        [said for role, said, _, _ in sent_messages(body) if role == "user"][-1]: body
        for body in bodies
    }
    return list(by_question.values())


def with_parsed_results(messages):
    return [(m[0], json.loads(m[1]), *m[2:]) if m[0] == "tool" else m for m in messages]


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_the_request_is_rebuilt_wherever_the_trace_holds_it(capture):
    for turn, body in zip(turns_in(capture.bodies), final_requests(capture), strict=True):
        request = turn.request
        if capture.name.endswith(NO_PROMPT):
            assert request is None
            assert turn.gaps["request"]
            continue
        if capture.name == UNTRACED_WRAPPER:
            body["messages"][-1]["content"] = json.loads(body["messages"][-1]["content"])["error"]
        normal = with_parsed_results if capture.name in RESULT_AS_VALUE else list
        assert normal(rebuilt_messages(request)) == normal(sent_messages(body))
        if "tool_definitions" not in turn.gaps:
            tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
            assert tools == sent_tools(body)
        limits = ("max_tokens", "max_completion_tokens", "max_output_tokens")
        assert request.max_tokens == next(body[key] for key in limits if key in body)
        for setting in ("temperature", "top_p", "seed"):
            assert getattr(request, setting) in (None, body.get(setting))
        assert turn.call_request is None


def request_for(messages):
    trace = Trace()
    trace.chat(messages, "Done.")
    [turn] = turns_of(trace.spans)
    return turn


def test_calls_with_no_id_or_a_reused_one_get_ids_of_their_own():
    steps = [
        message
        for number, call_id in enumerate([None, "call_0", "call_0"])
        for message in (asks((call_id, "add", {"n": number})), returns(call_id, number))
    ]

    turn = request_for([text("user", "Add up."), *steps])

    asked, results = turn.request.messages[1::2], turn.request.messages[2::2]
    ids = [message.tool_calls[0].id for message in asked]
    assert len(set(ids)) == 3
    assert [message.tool_call_id for message in results] == ids
    assert [(use.arguments, use.result) for use in turn.tools] == [({"n": n}, n) for n in range(3)]


def test_a_call_in_the_history_that_never_got_a_result_is_left_out():
    turn = request_for([text("user", "Old?"), asks(("a", "add", {})), text("user", "New?")])

    assert [message.content for message in turn.request.messages] == ["Old?", "New?"]


def test_a_result_whose_call_is_lost_is_scored_but_not_replayed():
    turn = request_for([text("user", "Which?"), returns("a", {"label": "x"})])

    assert [use.result for use in turn.tools] == [{"label": "x"}]
    assert turn.request is None
    assert "parent span" in turn.gaps["request"]


def test_a_prompt_with_an_image_is_not_replayed_without_it():
    question = text("user", "What is this?")
    question["parts"].append({"type": "blob", "modality": "image", "content": "QUJD" * 1000})

    turn = request_for([question])

    assert turn.question == "What is this?\n[image]"
    assert turn.request is None
    assert "image" in turn.gaps["request"]


def test_the_choosing_call_is_kept_when_the_final_one_offers_no_tools():
    trace, question, call = Trace(), text("user", "Which?"), asks(("a", "classify", {}))
    trace.chat([question], call, {"gen_ai.tool.definitions": '[{"name": "classify"}]'})
    trace.chat([question, call, returns("a", 1)], "One.")

    [turn] = turns_of(trace.spans)

    assert turn.request.tools == ()
    assert [tool.name for tool in turn.call_request.tools] == ["classify"]
    assert "tool_definitions" not in turn.gaps


def test_an_earlier_turns_result_is_kept_though_its_call_was_not_recorded():
    history = [text("user", "Old?"), returns("a", 1), text("assistant", "One.")]

    turn = request_for([*history, text("user", "New?")])

    assert rebuilt_messages(turn.request)[1:3] == [
        ("assistant", None, [("a", "unknown", {})], None),
        ("tool", "1", [], "a"),
    ]
    assert turn.tools == ()


def test_a_prompt_that_was_traced_without_its_results_is_not_replayed():
    trace = Trace()
    trace.chat([text("user", "Which?")], asks(("a", "classify", {})))
    trace.chat([text("user", "Which?")], "One.")

    [turn] = turns_of(trace.spans)

    assert turn.request is None
    assert all("did not record a tool's result" in turn.gaps[gap] for gap in ("request", "tools"))
