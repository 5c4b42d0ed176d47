"""Every capture of an agent library gives the answers, tools and failures that its app had."""

import random
from datetime import UTC, datetime
from functools import cache

import pytest

from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence
from sidecar.ingest.intake import accept_payloads
from sidecar.ingest.sweeper import Sweeper
from sidecar.traces import Payload, assemble, assemble_closed, misreadings_of, read_document
from tests.support.captures import AGENT_CAPTURES, agent_capture
from tests.support.databases import on_sqlite
from tests.support.otlp import Trace, export, reshuffle
from tests.support.running import total
from tests.support.turns import parts_by_trace, turns_in

# These lack the text, or the names of their tools, and the sidecar must say so.
LACKING = ("google-adk", "haystack-native-content-off", "autogen-native", "mlflow-smolagents")
WHOLE = [each for each in AGENT_CAPTURES if each.name not in LACKING]
every_capture = pytest.mark.parametrize("capture", WHOLE, ids=str)
SCORER = Scorer(Settings())


@cache
def turns_of(name):
    return turns_in(agent_capture(name).bodies)


@every_capture
def test_a_capture_gives_what_its_app_did(capture):
    turns = turns_of(capture.name)

    assert [(t.replied, t.question, t.answer) for t in turns] == [
        (True, each["question"], each["answer"]) for each in capture.expected
    ]
    for turn, expected in zip(turns, capture.expected, strict=True):
        assert capture.about["session_id"] in (None, turn.session_id)
        assert misreadings_of(turn) == []
        for use, tool in zip(turn.tools, expected["tools"], strict=True):
            assert (use.error is not None) == tool["failed"]
            assert use.result_state == "whole"
            if use.retriever:
                assert tool["arguments"].items() <= use.arguments.items()
            else:
                assert (use.name, use.arguments) == (tool["name"], tool["arguments"])
            if "scores" in tool:
                assert [each["score"] for each in use.result] == tool["scores"]


@every_capture
def test_a_right_run_is_not_flagged_and_each_failure_is_found(capture):
    for turn, expected in zip(turns_of(capture.name), capture.expected, strict=True):
        scored = SCORER.score(turn, Evidence(), datetime.now(UTC))
        codes = {each.code for each in scored.assessment.findings if each.turns_ago == 0}
        failed = [tool["failed"] for tool in expected["tools"]]

        if any(failed):
            assert codes == ({"failed_call", "gave_up"} if failed[-1] else {"mended_failure"})
        else:
            assert codes == set()
        assert scored.verdict.flagged == ("classifier" in capture.name)  # That one is 51 to 49.


@every_capture
def test_the_order_of_spans_changes_nothing(capture):
    for parts in parts_by_trace(capture.bodies).values():
        shuffled = random.Random(capture.name).sample(parts, len(parts))

        assert assemble(shuffled) == assemble(parts) == assemble_closed(parts)


@on_sqlite
@pytest.mark.parametrize(
    "name", ["crewai-tasks", "crewai-only", "dspy", "smolagents-managed", "claude-agent-sdk-native"]
)
def test_spans_that_come_in_any_order_end_as_the_same_answers(name, api):
    capture = agent_capture(name)

    for body in reshuffle(capture.bodies, random.Random(name)):
        assert api.post(body.route, content=body.data, headers=body.headers).status_code == 200

    stored = api.get("/v1/answers").json()["answers"]
    assert sorted((a["question"], a["answer"], len(a["tools"])) for a in stored) == sorted(
        (each["question"], each["answer"], len(each["tools"])) for each in capture.expected
    )


@on_sqlite
@pytest.mark.parametrize("name", ["dspy-module", "smolagents-toolcalling", "strands-structured"])
def test_spans_that_come_after_their_parents_are_still_joined_to_their_agent(name, context, api):
    capture = agent_capture(name)

    for parts in parts_by_trace(capture.bodies).values():
        for part in sorted(parts, key=lambda each: -each.end):
            accept_payloads(context, [Payload(parts=[part])])

    stored = api.get("/v1/answers").json()["answers"]
    assert sorted((a["question"], a["answer"]) for a in stored) == sorted(
        (each["question"], each["answer"]) for each in capture.expected
    )


@on_sqlite
def test_an_agents_answer_is_not_counted_as_flagged_before_its_tools_can_come(context, api, clock):
    trace = Trace()
    trace.tool("claim", {}, {"eur": 400, "fee": 35})
    trace.tool("policy", {}, {"holder": "Ana"})
    said = {"input.value": "Was it paid?", "output.value": "You get 400 euros, less 35 euros."}
    trace.root({"openinference.span.kind": "AGENT", **said})
    parts = read_document(export(trace.spans)).parts
    accept_payloads(context, [Payload(parts=parts[1:])])
    [early] = api.get("/v1/answers").json()["answers"]

    accept_payloads(context, [Payload(parts=parts)])
    clock.advance(seconds=11)
    Sweeper(context).step()

    assert early["flagged"]
    assert api.get(f"/v1/answers/{early['id']}").json()["flagged"] is False
    assert total(context, "sidecar_flagged_total") == 0


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("google-adk-stream", "booking system down"),
        ("bedrock-botocore", "workshop system down"),
        ("langgraph-langsmith", "RuntimeError('usage API gave 502')"),
        ("mcp-client", "Error executing tool book"),
        ("claude-agent-sdk-native", "booking system down"),
    ],
)
def test_a_failure_has_its_message_and_no_code_or_stack_trace(name, error):
    assert [use.error for turn in turns_of(name) for use in turn.tools if use.error] == [error]


@pytest.mark.parametrize("name", ["strands-classifier", "strands-latest-classifier"])
def test_a_result_comes_out_of_its_text_block(name):
    [turn] = turns_of(name)

    assert turn.tools[0].result == {"probabilities": {"billing": 0.51, "fraud": 0.49}}


@pytest.mark.parametrize("name", ["agent-framework", "strands-latest", "langfuse-langchain-nested"])
def test_definitions_are_found_away_from_their_usual_place(name):
    for turn in turns_of(name):
        assert turn.tools[0].name in {tool.name for tool in turn.request.tools if tool.parameters}


@pytest.mark.parametrize(
    ("name", "reason"),
    [("dspy", "finishing call"), ("crewai-only", "openinference-instrumentation-openai")],
)
def test_a_reply_that_no_request_would_give_again_is_not_replayed(name, reason):
    for turn in turns_of(name):
        assert turn.request is None
        assert reason in turn.gaps["request"]
