"""Traces whose reply, or whose tools, are easy to mistake."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.ingest.files import gather, read_files
from sidecar.parsing.literals import parse_result
from sidecar.traces import checked_record, resumes, same_call, turn_of
from tests.support.otlp import IRIS, Trace, asks, key_values, returns, text
from tests.support.turns import AGENT, CALL, QUESTION, summary, turns_of

CASES = Path(__file__).parents[1] / "fixtures" / "cases"
NOW = datetime(2027, 1, 1, tzinfo=UTC)
BROKE = {"code": 2, "message": "connection lost"}


@pytest.mark.parametrize(
    ("case", "answer", "entropies", "flagged"),
    [
        ("hosted_search", "It opens at nine.", [None], False),
        ("hosted_result", "You have thirty days.", [1.094], True),
        ("mcp_error", "Thirty days.", [None], True),
        ("mcp_blocks", "Thirty days.", [1.085], True),
        ("broken_stream", "You can return it within", [], True),
        ("retry_after_partial", "Thirty days.", [], False),
        ("guardrail_call", "Thirty days.", [], False),
        ("approval_resume", "It is cancelled.", [0], False),
        ("repeated_call_id", "Both are spam.", [0.693, 0.056], True),
        ("future_time", "Thirty days.", [], False),
    ],
)
def test_a_case_gives_one_right_answer(case, answer, entropies, flagged):
    [found] = gather(read_files([CASES / f"{case}.json"], lambda _: None, 2**20))

    scored = Scorer(Settings()).score(*found, NOW)

    assert (scored.status, scored.turn.answer, scored.verdict.flagged) == (
        "scored",
        answer,
        flagged,
    )
    assert [tool.entropy for tool in scored.assessment.tools] == pytest.approx(entropies, abs=1e-3)
    assert scored.time <= NOW


def _raw(output):
    request = {"model": "m", "messages": [{"role": "user", "content": "Which species?"}]}
    values = {"input.value": json.dumps(request), "output.value": json.dumps(output)}
    return {"openinference.span.kind": "LLM"} | values


def _genai(*messages):
    said = {"gen_ai.input.messages": [QUESTION], "gen_ai.output.messages": list(messages)}
    return {key: json.dumps(value) for key, value in said.items()}


def _assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


SETOSA = {"type": "text", "text": "Setosa."}
ITEM = {
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Setosa."}],
}
MCP_ITEM = {"type": "mcp_call", "id": "m", "name": "classify", "arguments": "{}"}
MCP_USE = {"type": "mcp_tool_use", "id": "m", "name": "classify", "input": {}}
MCP_RESULT = {
    "type": "mcp_tool_result",
    "tool_use_id": "m",
    "content": [{"type": "text", "text": json.dumps(IRIS)}],
}
SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
PAGES = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1"}
CLASSIFIED = ("classify", IRIS, None, "whole")
HOSTED = {
    "responses": (
        _raw(
            {"output": [{"type": "mcp_list_tools"}, MCP_ITEM | {"output": json.dumps(IRIS)}, ITEM]}
        ),
        CLASSIFIED,
    ),
    "responses failed": (
        _raw({"output": [MCP_ITEM | {"error": "offline"}, ITEM]}),
        ("classify", None, "offline", "whole"),
    ),
    "anthropic": (
        _raw(_assistant({"type": "text", "text": "Wait."}, MCP_USE, MCP_RESULT, SETOSA)),
        CLASSIFIED,
    ),
    "anthropic encrypted": (
        _raw(
            _assistant(
                SEARCH, PAGES | {"content": [{"url": "u", "encrypted_content": "E"}]}, SETOSA
            )
        ),
        ("web_search", None, None, "hidden"),
    ),
    "genai server parts": (
        _genai(
            _assistant(
                {"type": "server_tool_call", "id": "m", "name": "classify", "server_tool_call": {}},
                {"type": "server_tool_call_response", "id": "m", "server_tool_call_response": IRIS},
                SETOSA,
            )
        ),
        CLASSIFIED,
    ),
    "genai one message": (
        _genai(_assistant(*CALL["parts"], *returns("a", IRIS)["parts"], SETOSA)),
        CLASSIFIED,
    ),
    "genai three messages": (
        _genai(CALL, returns("a", IRIS), text("assistant", "Setosa.")),
        CLASSIFIED,
    ),
    "text first": (
        _genai(_assistant(SETOSA, {"type": "tool_call", "id": "w", "name": "web_search_call"}))
        | {"gen_ai.response.finish_reasons": ["tool_calls"]},
        ("web_search_call", None, None, "hidden"),
    ),
    "gemini": (
        _genai(
            _assistant(
                {"executableCode": {"code": "f()"}},
                {"codeExecutionResult": {"outcome": "OUTCOME_OK", "output": "3"}},
                SETOSA,
            )
        ),
        ("code_execution", 3, None, "whole"),
    ),
    "langfuse": (
        {
            "langfuse.observation.type": "generation",
            "langfuse.observation.input": "Which species?",
            "langfuse.observation.output": json.dumps(
                [MCP_ITEM | {"output": json.dumps(IRIS)}, ITEM]
            ),
        },
        CLASSIFIED,
    ),
    "vercel": (
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.prompt.messages": json.dumps([QUESTION]),
            "ai.response.text": "Setosa.",
            "ai.response.toolCalls": json.dumps(
                [{"toolCallId": "w", "toolName": "search", "providerExecuted": True}]
            ),
        },
        ("search", None, None, "hidden"),
    ),
}


@pytest.mark.parametrize("name", HOSTED)
def test_a_tool_that_the_provider_ran_is_a_step_before_the_reply(name):
    attributes, tool = HOSTED[name]
    trace = Trace()
    trace.span("chat", attributes, parent=None)

    [turn] = turns_of(trace.spans)

    assert (turn.replied, turn.answer) == (True, "Setosa.")
    assert [(use.name, use.result, use.error, use.result_state) for use in turn.tools] == [tool]
    assert [step.kind for step in turn.steps] == ["model", "tool", "model"]
    assert (
        (turn.request is None)
        == (tool[-1] == "hidden")
        == ("provider" in turn.gaps.get("tools", ""))
    )


def test_a_record_may_hold_the_providers_tools_in_its_reply():
    messages = [{"role": "user", "content": "Which?"}, _assistant(MCP_USE, MCP_RESULT, SETOSA)]

    turn = turn_of(checked_record({"messages": messages}))

    assert (turn.answer, [use.result for use in turn.tools]) == ("Setosa.", [IRIS])


def test_the_providers_tool_counts_once_when_the_apps_own_follows():
    trace = Trace()
    first = _assistant(
        MCP_USE, MCP_RESULT, {"type": "tool_use", "id": "b", "name": "save", "input": {}}
    )
    trace.chat([QUESTION], first)
    trace.chat([QUESTION, first, returns("b", "saved")], "Setosa.")

    [turn] = turns_of(trace.spans)

    assert [(use.name, use.result) for use in turn.tools] == [("classify", IRIS), ("save", "saved")]
    assert [step.kind for step in turn.steps] == ["model", "tool", "model", "tool", "model"]


def test_of_several_choices_the_first_is_the_reply():
    trace = Trace()
    trace.span("chat", _genai(text("assistant", "Setosa."), CALL))

    assert summary(trace.spans) == [("Which species?", "Setosa.", [])]


def blocks(*texts):
    return [{"type": "text", "text": each} for each in texts]


def tool_everywhere(result):
    """What a result becomes in a record, in a tool's span and in a prompt."""
    record = {"question": "Q?", "answer": "A.", "tools": [{"name": "f", "result": result}]}
    found = [*turn_of(checked_record(record)).tools]
    for in_span in (True, False):
        trace = Trace()
        if in_span:
            trace.tool("f", {}, result)
        message = {"role": "tool", "tool_call_id": "a", "content": result}
        trace.chat([QUESTION] if in_span else [QUESTION, CALL, message], "A.")
        found += turns_of(trace.spans)[0].tools
    return [(use.result, use.error) for use in found]


@pytest.mark.parametrize(
    "result",
    [
        {"content": blocks("offline"), "isError": True},
        {"content": blocks("offline"), "is_error": True, "structuredContent": None},
        json.dumps(
            {"jsonrpc": "2.0", "id": 1, "result": {"content": blocks("offline"), "isError": True}}
        ),
        "CallToolResult(content=[TextContent(type='text', text='offline')], isError=True)",
    ],
)
def test_an_mcp_error_is_a_failed_call(result):
    assert tool_everywhere(result) == [(None, "offline")] * 3


def test_a_flag_that_is_false_or_is_data_is_no_failure():
    assert parse_result({"content": blocks("fine"), "isError": False}) == ("fine", False)
    assert not parse_result({"line": 7, "is_error": True})[1]


@pytest.mark.parametrize(
    ("texts", "meant"),
    [
        (['{"a": 1}', '{\n  "a": 2\n}'], [{"a": 1}, {"a": 2}]),
        (["Found one:", '{"a": 1}'], ["Found one:", {"a": 1}]),
        (["One.", "Two."], "One.\nTwo."),
    ],
)
def test_mcp_blocks_stand_for_a_list(texts, meant):
    assert tool_everywhere(blocks(*texts)) == [(meant, None)] * 3


@pytest.mark.parametrize(
    ("partial", "options"),
    [
        ("It is", {"status": BROKE}),
        ("It is", {"events": [{"name": "exception"}]}),
        ("It is", {"attributes": {"gen_ai.response.finish_reasons": ["length"]}}),
        (asks(("a", "classify", '{"x":')), {"status": BROKE}),
    ],
)
def test_a_cut_reply_that_is_asked_for_again_is_no_answer(partial, options):
    trace = Trace()
    trace.chat([QUESTION], partial, **options)
    trace.chat([QUESTION], "Setosa.", model="backup")

    assert summary(trace.spans) == [("Which species?", "Setosa.", [])]


def test_a_user_who_asks_again_after_a_broken_reply_begins_another_turn():
    trace = Trace()
    trace.chat([QUESTION], "It is", status=BROKE)
    trace.chat([QUESTION, text("assistant", "It is"), QUESTION], "Setosa.")

    assert [answer for _, answer, _ in summary(trace.spans)] == ["It is", "Setosa."]


CHECKS = [
    {"openinference.span.kind": "GUARDRAIL"},
    {"openinference.span.kind": "EVALUATOR"},
    {"langfuse.observation.type": "guardrail"},
    {"langfuse.observation.type": "evaluator"},
    {"traceloop.span.kind": "guardrail"},
    {"gen_ai.operation.name": "apply_guardrail"},
]


@pytest.mark.parametrize("typed", CHECKS, ids=str)
def test_what_runs_under_a_check_is_a_step_but_neither_an_answer_nor_a_tool(typed):
    trace = Trace()
    before = trace.span("topic", typed, at=(1, 9))["spanId"]
    trace.chat([QUESTION], asks(("v", "verdict", {"safe": True})), parent=before, at=(2, 5))
    trace.tool("toxicity", {}, IRIS, parent=before, at=(6, 8))
    assert summary(trace.spans) == []

    trace.chat([QUESTION], "Setosa.", at=(10, 20))
    after = trace.span("tone", typed, at=(21, 29))["spanId"]
    trace.chat([text("user", "Is this polite? Setosa.")], "Yes.", parent=after, at=(22, 28))
    trace.chat([text("user", "Thanks")], "Bye.", at=(30, 40))
    trace.root(AGENT)

    first, second = turns_of(trace.spans)
    assert (first.answer, first.tools, len(second.steps)) == ("Setosa.", (), 1)
    assert [step.name for step in first.steps if step.kind == "agent"] == ["topic", "tone"]
    assert [step.parent for step in first.steps] == [None, 0, None, 2, None]


def test_a_pause_for_approval_is_no_failed_call():
    trace = Trace()
    raised = {"exception.type": "langgraph.errors.GraphInterrupt", "exception.message": "ok?"}
    events = [{"name": "exception", "attributes": key_values(raised)}]
    trace.chat([QUESTION], CALL)
    trace.tool("classify", {"x": 1}, None, "a", status={"code": 2}, events=events)
    trace.tool("classify", {"x": 1}, IRIS, "a")
    trace.chat([QUESTION, CALL, returns("a", IRIS)], "Setosa.")

    assert summary(trace.spans) == [("Which species?", "Setosa.", [("classify", IRIS)])]


@pytest.mark.parametrize("history", [[], [{"role": "user", "content": "Which species?"}]])
def test_a_providers_tool_that_waits_for_approval_is_one_call_of_one_turn(history):
    request = MCP_ITEM | {"type": "mcp_approval_request", "id": "mcpr_" + "5a" * 12}
    approved = MCP_ITEM | {"approval_request_id": request["id"], "output": json.dumps(IRIS)}
    said = [*history, {"type": "mcp_approval_response", "approve": True}]
    asking = _raw({"output": [request]})
    replying = _raw({"output": [approved, ITEM]}) | {"input.value": json.dumps({"input": said})}
    one, first, second = Trace(), Trace(), Trace()
    for trace, attributes in ((one, asking), (one, replying), (first, asking), (second, replying)):
        trace.span("Response", attributes)

    assert summary(one.spans) == [("Which species?", "Setosa.", [("classify", IRIS)])]
    assert resumes(*turns_of(second.spans), *turns_of(first.spans))


def test_a_sub_agents_calls_with_one_id_each_keep_their_result():
    trace = Trace()
    calls = asks(("f", "f", {"n": 1}), ("f", "f", {"n": 2}))
    inner = [text("system", "Worker"), text("user", "Both")]
    trace.chat([QUESTION], CALL)
    trace.chat(inner, calls)
    trace.chat([*inner, calls, returns("f", 1), returns("f", 2)], "Done")
    trace.chat([QUESTION, CALL, returns("a", "Done")], "Setosa.")

    assert summary(trace.spans)[0][2] == [("classify", "Done"), ("f", 1), ("f", 2)]


def replied_yes(scope, service="billing", question="Is it paid?", model="llama3", key="chatcmpl-7"):
    trace = Trace()
    trace.chat([text("user", question)], "Yes.", {"gen_ai.response.id": key}, model=model)
    return turns_of(trace.spans, service=service, scope=scope)[0]


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ({}, True),
        ({"model": "ollama/llama3"}, True),
        ({"service": "triage"}, False),
        ({"question": "Is it urgent?"}, False),
        ({"model": "mistral"}, False),
    ],
)
def test_a_response_id_alone_does_not_make_two_calls_one(other, same):
    assert same_call(replied_yes("a"), replied_yes("b", **other)) == same


def test_a_gateway_reports_the_same_call_if_the_id_is_a_providers_own():
    key = "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG"

    assert same_call(replied_yes("a", key=key), replied_yes("b", "gateway", key=key))
    assert not same_call(replied_yes("a", key=key), replied_yes("b", "gateway", "Why?", key=key))
