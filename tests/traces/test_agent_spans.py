"""The general rules for agents: what their own span says, finishing calls, and work in teams."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidecar.traces import assemble_closed, read_document
from sidecar.traces.shapes.reprs import fields_of_repr, is_repr
from tests.support.otlp import Trace, asks, export, returns, text
from tests.support.turns import CALL, QUESTION, summary

ASKED = "Which species?"


def run(kind, question, answer):
    return {"openinference.span.kind": kind, "input.value": question, "output.value": answer}


def said(question, answer):
    return {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.input.messages": [text("user", question)],
        "gen_ai.output.messages": [text("assistant", answer)],
    }


def test_an_agent_with_tools_and_no_traced_model_call_has_answered():
    trace = Trace()
    trace.tool("classify", {"x": 1}, "iris", "a")
    trace.root(said(ASKED, "An iris."))

    assert summary(trace.spans) == [(ASKED, "An iris.", [("classify", "iris")])]


def test_an_agent_alone_has_answered_once_no_model_call_can_come():
    trace = Trace()
    trace.root(said(ASKED, "An iris."))

    [turn] = assemble_closed(read_document(export(trace.spans)).parts)

    assert (turn.replied, turn.answer) == (True, "An iris.")


def test_a_chain_that_calls_no_model_is_no_answer():
    trace = Trace()
    trace.root(run("CHAIN", "Some Text", "some text"))

    assert assemble_closed(read_document(export(trace.spans)).parts) == []


@pytest.mark.parametrize(
    ("tool", "arguments", "answer"),
    [
        ("final_answer", {"answer": "An iris."}, "An iris."),
        ("respond", {"text": "An iris."}, "An iris."),
        ("Report", {"kind": "iris", "petals": 3}, '{"petals": 3, "kind": "iris"}'),
    ],
)
def test_a_last_call_that_holds_the_agents_answer_is_the_reply(tool, arguments, answer):
    trace = Trace()
    trace.chat([QUESTION], asks(("f", tool, arguments)))
    trace.tool(tool, arguments, "ok", "f")
    trace.root(said(ASKED, answer))

    assert summary(trace.spans) == [(ASKED, answer, [])]


def test_an_apps_own_tool_named_submit_is_a_tool():
    trace, call = Trace(), asks(("s", "submit", {"form": "A"}))
    trace.chat([QUESTION], call)
    trace.tool("submit", {"form": "A"}, "sent", "s")
    trace.chat([QUESTION, call, returns("s", "sent")], "It is sent.")
    trace.root(said(ASKED, "It is sent."))

    assert summary(trace.spans) == [(ASKED, "It is sent.", [("submit", "sent")])]


def test_tools_that_run_in_the_code_that_finishes_belong_to_the_turn():
    trace = Trace()
    trace.chat([QUESTION], "<code>final_answer(classify(x=1))</code>")
    trace.tool("classify", {"x": 1}, "iris")
    trace.tool("final_answer", {"answer": "iris"}, "iris")
    trace.root()

    assert summary(trace.spans) == [(ASKED, "iris", [("classify", "iris")])]


def test_a_tool_whose_result_the_agent_returns_gives_the_reply_and_stays_a_tool():
    trace = Trace()
    trace.chat([QUESTION], CALL)
    trace.tool("classify", {"x": 1}, "An iris.", "a")
    trace.root(said(ASKED, "An iris."))

    assert summary(trace.spans) == [(ASKED, "An iris.", [("classify", "An iris.")])]


@pytest.mark.parametrize(
    ("reply", "stated", "answer"),
    [
        ("<answer>An iris.</answer>", "An iris.", "An iris."),
        ("An iris, I think.", "An iris", "An iris, I think."),
        ('{"kind": "iris"}', "iris", '{"kind": "iris"}'),
        ("An iris.", "Reply(text='An iris.')", "An iris."),
    ],
)
def test_the_agents_answer_replaces_only_a_reply_that_wraps_it(reply, stated, answer):
    trace = Trace()
    trace.chat([text("user", f"Your task: {ASKED}")], reply)
    trace.root(run("AGENT", json.dumps({"task": ASKED}), stated))

    assert summary(trace.spans) == [(ASKED, answer, [])]


def test_a_draft_before_the_reply_and_a_title_after_it_are_steps():
    trace = Trace()
    trace.chat([text("user", f"Plan for: {ASKED}")], "Look at the petals.")
    trace.chat([text("system", "Look at the petals."), QUESTION], "An iris.")
    trace.chat([text("user", "Write a title.")], "A flower")
    trace.root(run("CHAIN", ASKED, "An iris."))

    assert [answer for _, answer, _ in summary(trace.spans)] == ["An iris."]


def test_a_route_stays_an_answer_of_its_own():
    trace = Trace()
    trace.chat([text("system", "Route."), QUESTION], '{"route": "botany"}')
    trace.chat([QUESTION], "An iris.")
    trace.root(run("CHAIN", ASKED, "An iris."))

    assert [answer for _, answer, _ in summary(trace.spans)] == ['{"route": "botany"}', "An iris."]


@pytest.mark.parametrize("kind", ["AGENT", "CHAIN"])
def test_the_turns_of_a_conversation_inside_one_span_stay_apart(kind):
    trace, first = Trace(), text("user", "Hi")
    trace.chat([first], "Hello there.")
    trace.chat([first, text("assistant", "Hello there."), text("user", "Hi again")], "Yes?")
    trace.root(run(kind, "Hi", "Yes?"))

    assert summary(trace.spans) == [("Hi", "Hello there.", []), ("Hi again", "Yes?", [])]


def test_a_batch_inside_one_chain_keeps_its_answers():
    trace = Trace()
    for item in "AB":
        trace.chat([text("user", f"Describe this flower: {item}")], f"It is {item}.")
    trace.root(run("CHAIN", "Describe this flower", "2 done"))

    assert [answer for _, answer, _ in summary(trace.spans)] == ["It is A.", "It is B."]


@given(st.text(st.sampled_from("ab <>:'\"\\\n.=()")))
def test_a_repr_gives_back_any_text_beside_objects_that_are_no_literals(words):
    written = f"Reply(role=<Role.AI: 'ai'>, text={words!r}, hook=<function f.<locals>.g at 0x1>)"

    assert is_repr(written)
    assert fields_of_repr(written) == {"role": "ai", "text": words, "hook": None}
