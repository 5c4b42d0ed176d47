"""One right answer for each turn, whatever shape the app has."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.otlp import (
    IRIS,
    Trace,
    asks,
    classifier_trace,
    returns,
    text,
)
from tests.support.turns import AGENT, CALL, QUESTION, summary, turns_of


def retrieve(trace, query, scores, **options):
    documents = json.dumps([{"id": f"d{score}", "score": score} for score in scores])
    attributes = {
        "gen_ai.operation.name": "retrieval",
        "gen_ai.retrieval.query.text": query,
        "gen_ai.retrieval.documents": documents,
    }
    return trace.span("search", attributes, **options)


def scores_of(turn):
    return [[each["score"] for each in use.result] for use in turn.tools if use.retriever]


def test_plain_chat_is_a_turn_with_no_tools_and_no_doubt_about_that():
    trace = Trace()
    trace.chat([QUESTION], "Setosa.", parent=None)

    [turn] = turns_of(trace.spans)

    assert (turn.answer, turn.tools, set(turn.gaps)) == ("Setosa.", (), {"logprobs"})


def test_several_turns_of_one_trace_each_keep_their_own_tools():
    trace, history = Trace(), []
    for number in range(3):
        history.append(text("user", "And this one?"))
        call = asks(("call_0", "classify", {}))
        trace.chat(history, call)
        trace.tool("classify", {}, number, "call_0")
        history += [call, returns("call_0", number)]
        trace.chat(history, f"It is {number}.")
        history.append(text("assistant", f"It is {number}."))
    trace.root()

    assert summary(trace.spans) == [
        ("And this one?", f"It is {number}.", [("classify", number)]) for number in range(3)
    ]


def test_turns_that_run_at_the_same_time_are_kept_apart():
    trace = Trace()
    for number in range(3):
        question, call = text("user", f"Q{number}"), asks((f"c{number}", "f", {"n": number}))
        trace.chat([question], call, at=(number, 20 - number))
        trace.tool("f", {"n": number}, number, at=(30 - number, 40))
        trace.chat([question, call, returns(f"c{number}", number)], f"A{number}", at=(50, 60))
    trace.chat([text("user", "Hello")], "Hi", at=(25, 28))

    assert summary(trace.spans) == [
        *((f"Q{number}", f"A{number}", [("f", number)]) for number in range(3)),
        ("Hello", "Hi", []),
    ]


def test_a_loop_of_tools_is_one_turn_even_with_a_call_missing():
    trace, messages = Trace(), [QUESTION]
    for number in range(4):
        call = asks((f"c{number}", "step", {"n": number}))
        trace.chat(messages, call)
        messages = [*messages, call, returns(f"c{number}", number)]
    trace.chat(messages, "Done.")
    wanted = [("Which species?", "Done.", [("step", number) for number in range(4)])]

    assert summary(trace.spans) == wanted
    assert summary(trace.spans[:2] + trace.spans[3:]) == wanted


def test_parallel_calls_of_one_tool_are_matched_to_their_spans_by_arguments():
    trace = Trace()
    call = asks(("a", "weather", {"city": "Oslo"}), ("b", "weather", {"city": "Rome"}))
    trace.chat([QUESTION], call)
    trace.tool("weather", "Rome", {"celsius": 20})
    trace.tool("weather", "Oslo", None, status={"code": 2, "message": "timed out"})
    trace.chat([QUESTION, call, returns("b", "warm"), returns("a", "sorry")], "Rome is warm.")

    [turn] = turns_of(trace.spans)

    assert [(use.arguments["city"], use.result, use.error) for use in turn.tools] == [
        ("Oslo", None, "timed out"),
        ("Rome", {"celsius": 20}, None),
    ]


def test_failed_model_calls_that_were_retried_give_one_answer():
    trace, prompt = Trace(), [QUESTION, CALL, returns("a", IRIS)]
    for messages, reply in [([QUESTION], None), ([QUESTION], CALL), (prompt, None), (prompt, "Ok")]:
        trace.chat(messages, reply)

    assert summary(trace.spans) == [("Which species?", "Ok", [("classify", IRIS)])]


def test_a_call_that_failed_for_good_leaves_a_turn_with_no_reply_and_the_error():
    trace = Trace()
    trace.chat([QUESTION], None)
    trace.root()

    [turn] = turns_of(trace.spans)

    assert not turn.replied
    assert "429" in turn.gaps["answer"]


@pytest.mark.parametrize("reply", [CALL, None])
def test_a_lone_root_call_with_no_answer_gives_no_turn(reply):
    trace = Trace()
    trace.chat([QUESTION], reply, parent=None)

    assert turns_of(trace.spans) == []


@pytest.mark.parametrize("arrived", [[0], [1], [0, 1], [0, 1, 3]])
def test_a_turn_waits_for_its_final_call_and_then_grows(arrived):
    spans = classifier_trace().spans

    [early] = turns_of([spans[index] for index in arrived])
    [whole] = turns_of(spans)

    assert (early.replied, whole.replied) == (False, True)
    assert set(early.part_ids) < set(whole.part_ids)
    assert "no span of a final model call" in early.gaps["answer"]


def test_an_agent_whose_model_calls_are_not_traced_is_shown_as_unfinished():
    trace = Trace()
    said = {"gen_ai.input.messages": [QUESTION], "gen_ai.output.messages": [text("assistant", "X")]}
    trace.root(AGENT | said)

    [turn] = turns_of(trace.spans)

    assert (turn.replied, turn.question, turn.answer) == (False, "Which species?", "X")


def delegate(trace, parent):
    """A sub-agent's two calls, in the time from 30 to 70 ms."""
    prompt = [text("system", "You are a botanist."), text("user", "Classify 5.1")]
    call = asks(("inner", "classify", {"x": 5.1}))
    trace.chat(prompt, call, parent=parent, at=(30, 40))
    trace.chat([*prompt, call, returns("inner", IRIS)], "Versicolor", parent=parent, at=(60, 70))


@pytest.mark.parametrize("wrapper", ["tool span", "agent span", "nothing"])
def test_a_sub_agent_adds_its_tools_but_no_answer(wrapper):
    trace, call = Trace(), asks(("outer", "ask_botanist", {}))
    trace.chat([QUESTION], call, at=(10, 20))
    if wrapper == "tool span":
        tool = trace.tool("ask_botanist", {}, "Versicolor", "outer", at=(25, 75))
        delegate(trace, trace.span("http", parent=tool["spanId"], at=(26, 74))["spanId"])
    elif wrapper == "agent span":
        delegate(trace, trace.span("botanist", AGENT, at=(25, 75))["spanId"])
    else:
        delegate(trace, "root")
    trace.chat([QUESTION, call, returns("outer", "Versicolor")], "It is versicolor.", at=(80, 90))
    trace.root(AGENT)

    assert summary(trace.spans) == [
        (
            "Which species?",
            "It is versicolor.",
            [("ask_botanist", "Versicolor"), ("classify", IRIS)],
        )
    ]


def test_an_agent_that_consults_another_before_it_replies_gives_one_answer():
    trace = Trace()
    delegate(trace, trace.span("botanist", AGENT, at=(25, 75))["spanId"])
    trace.chat([QUESTION], "It is versicolor.", at=(80, 90))
    trace.root(AGENT)

    assert summary(trace.spans) == [("Which species?", "It is versicolor.", [("classify", IRIS)])]


def test_a_supervisor_that_speaks_after_its_worker_gives_the_answer():
    trace, prompt = Trace(), [QUESTION, CALL, returns("a", IRIS)]
    trace.chat([QUESTION], CALL)
    trace.chat([text("system", "Worker"), *prompt], "Versicolor")
    trace.chat([*prompt, text("assistant", "Versicolor")], "My colleague says versicolor.")

    assert [answer for _, answer, _ in summary(trace.spans)] == ["My colleague says versicolor."]


def test_a_tool_that_is_the_apps_entry_point_does_not_hide_the_answer():
    trace = Trace()
    trace.chat([QUESTION], "Setosa.")
    trace.root({"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "ask"})

    assert summary(trace.spans) == [("Which species?", "Setosa.", [])]


def test_a_text_only_agent_is_one_turn():
    trace, thought = Trace(), "Thought: I need a tool.\nAction: classify"
    trace.chat([QUESTION], thought)
    trace.tool("classify", {}, IRIS)
    trace.chat([QUESTION, text("assistant", thought), text("user", "Observation: ...")], "Done.")

    assert summary(trace.spans) == [("Which species?", "Done.", [("classify", IRIS)])]


def test_an_app_that_pastes_the_result_into_a_new_prompt_is_one_turn():
    trace = Trace()
    trace.chat([QUESTION], CALL)
    trace.tool("classify", {"x": 1}, IRIS, "a")
    trace.chat([text("user", f"The tool said {IRIS}. Answer this: Which species?")], "Versicolor.")

    assert summary(trace.spans) == [("Which species?", "Versicolor.", [("classify", IRIS)])]


def test_a_route_and_the_reply_after_it_are_two_answers_and_the_retrieval_is_the_replys():
    trace = Trace()
    trace.chat([text("system", "Route."), QUESTION], '{"route": "search"}')
    retrieve(trace, "species", [0.9, 0.2])
    trace.chat([text("system", "Documents: ..."), QUESTION], "Setosa.")

    route, reply = turns_of(trace.spans)

    assert (route.answer, scores_of(route)) == ('{"route": "search"}', [])
    assert (reply.question, scores_of(reply)) == ("Which species?", [[0.9, 0.2]])


def test_a_tool_that_ran_after_the_reply_had_no_part_in_it():
    trace = Trace()
    trace.chat([QUESTION], "Setosa.")
    trace.tool("moderate", {}, IRIS)

    assert summary(trace.spans) == [("Which species?", "Setosa.", [])]


@pytest.mark.parametrize(
    ("result", "uses"),
    [
        ([{"score": 0.9}, {"score": 0.2}], [("lookup", (0.9, 0.2))]),
        ("The documents' text.", [("lookup", (0.9, 0.2))]),
        (IRIS, [("lookup", None), ("search", None)]),
    ],
)
def test_a_retriever_inside_a_tool_counts_once(result, uses):
    trace, call = Trace(), asks(("a", "lookup", {}))
    trace.chat([QUESTION], call)
    tool = trace.tool("lookup", {}, result, "a", at=(30, 50))
    outer = retrieve(trace, "species", [0.9, 0.2], parent=tool["spanId"], at=(35, 45))
    retrieve(trace, "species", [], parent=outer["spanId"], at=(35, 44))
    trace.chat([QUESTION, call, returns("a", result)], "Setosa.")

    assert [(use.name, use.declared_scores) for use in turns_of(trace.spans)[0].tools] == uses


def test_a_call_that_only_rewrites_the_query_is_no_answer():
    trace = Trace()
    trace.chat([text("user", "Make this a search query: Which species?")], "iris species\n")
    retrieve(trace, "iris species", [0.9, 0.2])
    trace.chat([QUESTION], "Setosa.")

    assert [(turn.answer, scores_of(turn)) for turn in turns_of(trace.spans)] == [
        ("Setosa.", [[0.9, 0.2]])
    ]


def test_spans_that_are_each_others_parents_do_not_hang():
    trace = Trace()
    trace.span("a", span_id="a" * 16, parent="b" * 16)
    trace.span("b", span_id="b" * 16, parent="a" * 16)
    trace.chat([QUESTION], "Setosa.", parent="a" * 16)

    assert summary(trace.spans) == [("Which species?", "Setosa.", [])]


@settings(max_examples=60)
@given(
    plans=st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=4),
    tool_spans=st.sampled_from(["none", "with ids", "without ids"]),
    keeps_history=st.booleans(),
    seed=st.integers(0, 999),
)
def test_any_conversation_gives_back_its_turns(plans, tool_spans, keeps_history, seed):
    """A plan lists, for each step of a turn, how many tools it calls at once."""
    trace, messages, wanted = Trace(), [], []
    for number, plan in enumerate(plans):
        messages = [*(messages if keeps_history else []), text("user", f"Q{number}")]
        results = []
        for width in plan:
            ids = [trace.new_id() for _ in range(width)]
            call = asks(*((each, "f", {"key": f"k{each}"}) for each in ids))
            trace.chat(messages, call)
            for each in reversed(ids if tool_spans != "none" else []):
                call_id = each if tool_spans == "with ids" else None
                trace.tool("f", {"key": f"k{each}"}, {"value": each}, call_id)
            messages = [*messages, call, *(returns(each, {"value": each}) for each in ids)]
            results += [("f", {"value": each}) for each in ids]
        trace.chat(messages, f"A{number}")
        messages = [*messages, text("assistant", f"A{number}")]
        wanted.append((f"Q{number}", f"A{number}", results))
    trace.root(AGENT)

    assert summary(random.Random(seed).sample(trace.spans, len(trace.spans))) == wanted
