"""Calls that were traced twice, and prompts that an attribute limit cut short."""

import json

import pytest
from msgspec.structs import replace

from sidecar.traces import assemble, read_document, richer, same_call
from tests.support.otlp import (
    IRIS,
    MILLISECOND,
    Trace,
    classifier_trace,
    export,
    returns,
    text,
)
from tests.support.turns import CALL, QUESTION, summary, turns_of


def test_a_tool_traced_by_client_and_server_counts_once():
    trace = classifier_trace()
    trace.tool("classify_iris", {}, IRIS, parent=trace.spans[1]["spanId"], at=(32, 38))

    assert len(turns_of(trace.spans)[0].tools) == 1


def test_a_server_that_repeats_one_response_id_still_gives_each_turn():
    trace, repeated = Trace(), {"gen_ai.response.id": "chatcmpl-1"}
    for number in range(3):
        trace.chat([text("user", f"Q{number}")], "Yes.", repeated, at=(10, 20 + number))

    assert [question for question, _, _ in summary(trace.spans)] == ["Q0", "Q1", "Q2"]


@pytest.mark.parametrize("response_id", [None, "r1"])
def test_two_libraries_side_by_side_show_one_call(response_id):
    trace, shared = Trace(), {"gen_ai.response.id": response_id}
    outer = trace.chat([QUESTION], "Setosa.", shared, at=(10, 40))
    inner = trace.chat([QUESTION], "Setosa.", shared | {"gen_ai.request.seed": 7}, at=(15, 35))

    parts = read_document([export([outer], scope="one"), export([inner], scope="two")]).parts
    [turn] = assemble(parts)

    assert (len(turn.part_ids), turn.request.seed) == (2, 7)


def test_one_call_in_two_traces_is_told_from_a_cached_reply():
    [framework] = turns_of(classifier_trace().spans, scope="framework")
    client = replace(framework, id="b", trace_id="b", library="client", part_ids=("b",))
    [later] = turns_of(classifier_trace(start=Trace().start + 60_000 * MILLISECOND).spans)

    assert same_call(framework, client)
    assert richer(framework, client) is richer(client, framework) is framework
    assert not same_call(framework, replace(client, library="framework"))
    assert not same_call(framework, replace(client, answer="Other."))
    assert not same_call(framework, replace(client, time=later.time))


@pytest.mark.parametrize("keep", range(30, 420, 13))
def test_small_talk_in_a_cut_prompt_is_never_taken_for_the_question(keep):
    history = [text("user", "Nice day?"), text("assistant", "Yes.")] * 3
    trace = Trace()
    trace.chat([], "Setosa.", {"gen_ai.input.messages": json.dumps([*history, QUESTION])[:keep]})

    [turn] = turns_of(trace.spans)

    assert (turn.question, turn.answer, turn.request) == (None, "Setosa.", None)
    assert all("LENGTH_LIMIT" in turn.gaps[gap] for gap in ("question", "tools", "request"))


def test_what_is_left_of_a_cut_turn_is_used():
    trace, prompt = Trace(), json.dumps([QUESTION, CALL, returns("a", IRIS)])
    trace.tool("classify", {"x": 1}, IRIS, "a", at=(30, 40))
    trace.chat([QUESTION], CALL, at=(10, 20))
    reply = json.dumps([text("assistant", "It is most likely versicolor.")])
    trace.chat(
        [], "", {"gen_ai.input.messages": prompt[:-30], "gen_ai.output.messages": reply[:-17]}
    )

    [turn] = turns_of(trace.spans)

    assert (turn.question, turn.answer) == ("Which species?", "It is most likely")
    assert (turn.tools[0].result, "tools" in turn.gaps) == (IRIS, False)
    assert "LENGTH_LIMIT" in turn.gaps["answer"]


def test_a_cut_result_is_marked_unless_the_prompt_has_all_of_it():
    trace = Trace()
    trace.tool("classify", {}, None, "a", {"gen_ai.tool.call.result": json.dumps(IRIS)[:40]})
    trace.chat([QUESTION], "Unsure.")
    trace.chat([QUESTION, CALL, returns("a", IRIS)], "Versicolor.")
    tool, bare, full = trace.spans

    [cut], [whole] = turns_of([tool, bare]), turns_of([tool, full])

    assert (cut.tools[0].result_state, "LENGTH_LIMIT" in cut.gaps["tools"]) == ("cut", True)
    assert (whole.tools[0].result, "tools" in whole.gaps) == (IRIS, False)
