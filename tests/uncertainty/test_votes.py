import pytest

from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.evidence import Evidence, Vote
from sidecar.domain.turn import ToolUse
from sidecar.uncertainty import NO_TOOL, served_vote, vote_of
from tests.support.assessing import assessed, assessed_record, turn

PAID = (ToolUse("pay", {"id": 1, "to": "Al"}, "done"),)
CLASSIFIED = [{"name": "classify_iris", "result": {"probs": {"setosa": 0.6, "virginica": 0.4}}}]


def call_vote(*calls):
    return vote_of("", [ToolCall(*call) for call in calls], turn(tools=PAID), "Reworded?")


def test_one_call_written_in_many_ways_is_one_class():
    votes = [
        "pay(id=1, to='Al')",
        {"name": "pay", "arguments": '{"to":"Al",  "id":1}'},
        {"type": "function", "function": {"name": "pay", "arguments": {"id": 1.0, "to": "al"}}},
        'pay( to="Al",id = 2 )',
        '<tool_call>{"arguments": {"id": "2", "to": "Al"}, "name": "pay"}</tool_call>',
    ]
    tools = [{"name": "pay", "arguments": {"to": "Al", "id": 2}, "result": "done"}]
    result = assessed_record(votes=votes, tools=tools)
    assert result.scores.ensemble_certainty == 0.6
    assert result.ensemble.votes == {'pay(id=1, to="al")': 3, 'pay(id=2, to="al")': 2}
    assert result.ensemble.served_share == 0.4


def test_the_tool_and_its_parameters_are_also_counted_apart():
    same, other = ("pay", {"to": "Al", "id": 1}), ("pay", {"id": 2, "to": "Al"})
    votes = (*[call_vote(same)] * 3, call_vote(other), call_vote(("refund", same[1])))
    ensemble = assessed(Evidence(votes=votes), tools=PAID).ensemble
    assert ensemble.served_share == 0.6
    assert ensemble.tool.votes == {"pay": 4, "refund": 1}
    assert ensemble.parameters.served_share == 0.8


def test_a_tool_whose_parameters_agree_is_listed_by_name():
    votes = (*[call_vote(("pay", PAID[0].arguments))] * 2, call_vote(("search", {"q": "x"})))
    assert assessed(Evidence(votes=votes), tools=PAID).ensemble.votes == {"pay": 2, "search": 1}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([("f", {"fields": ["a", "b"]})], [("f", {"fields": ["b", "a", "b"]})]),
        ([("f", {"query": "iris types"})], [("f", {"query": "kinds of iris"})]),
        ([("f", {"a": 1, "b": None})], [("f", '{"a": 1}')]),
        ([("f", {"a": 1}), ("g", {})], [("g", {}), ("f", {"a": 1})]),
    ],
)
def test_calls_that_decide_the_same_are_equal_votes(a, b):
    assert call_vote(*a) == call_vote(*b)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ({"features": [5.1, 3.5]}, {"features": [3.5, 5.1]}),
        ({"features": ["5.1", "3.5"]}, {"features": ["3.5", "5.1"]}),
        ({"code": "007"}, {"code": 7}),
        ({"to": "12 High Street, York"}, {"to": "21 High Street, York"}),
        ({"on": True}, {"on": 1}),
        ({"sql": "select name from users"}, {"sql": "select name from orders"}),
        ({"title": "The Lord of the Rings"}, {"title": "The Name of the Rose"}),
    ],
)
def test_arguments_that_differ_split_the_vote(a, b):
    assert call_vote(("f", a)) != call_vote(("f", b))


def test_a_route_s_reason_does_not_split_the_vote():
    votes = [f"{{'endpoint': '/stock', 'reason': 'Because of {n}'}}" for n in range(3)]
    answer = '{"endpoint": "/sales", "reason": "It fits."}'
    ensemble = assessed_record(answer=answer, votes=[*votes, {"endpoint": "/sales"}]).ensemble
    assert (ensemble.votes, ensemble.served_share) == ({"/stock": 3, "/sales": 1}, 0.25)


def test_a_parameter_detector_s_lists_are_sets():
    votes = [{"parameters": names, "reason": str(names)} for names in (["a", "b"], ["b", "a"], [])]
    assert assessed_record(votes=votes).scores.ensemble_certainty == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("fields", "votes", "share"),
    [
        ({"answer": "A"}, ["A", "a", "B", "C"], 0.5),
        ({"answer": "billing"}, ["refund", "refund"], 0),
        ({"answer": "It is about billing."}, ["billing", "refund"], 0.5),
        ({"answer": "2"}, [2, 2.0, 3, "2"], 0.75),
        ({"answer": "No, it is not."}, ["yes", "yes"], 0),
        ({"answer": "Here is what I found for you."}, ["A", "B"], None),
        ({"tools": CLASSIFIED}, ["search", "search"], 0),
        ({"tools": CLASSIFIED}, ["A", "B"], None),
        ({"tools": CLASSIFIED, "answer": "It is setosa."}, ["setosa", "virginica"], 0.5),
        ({"tools": CLASSIFIED, "answer": "It is setosa."}, ["virginica", "virginica"], 0),
        ({"tools": [{"name": "search"}, *CLASSIFIED]}, ["classify_iris", "other"], 0.5),
    ],
)
def test_the_served_share_needs_votes_in_the_served_vocabulary(fields, votes, share):
    assert assessed_record(votes=votes, **fields).ensemble.served_share == share


def test_a_tie_goes_to_the_served_choice():
    assert assessed_record(answer="b", votes=["a", "b"]).ensemble.prediction == "b"


def test_a_served_tool_that_no_paraphrase_chose_has_share_zero():
    votes = tuple(vote_of("Hello!", (), turn(tools=PAID), f"Q{n}") for n in range(2))
    ensemble = assessed(Evidence(votes=votes), tools=PAID).ensemble
    assert (ensemble.votes, ensemble.served_share) == ({NO_TOOL: 2}, 0)


@pytest.mark.parametrize("votes", [["a"], ["a", None, ""]])
def test_one_vote_is_no_ensemble(votes):
    result = assessed_record(votes=votes)
    assert result.ensemble is result.scores.ensemble_certainty is None
    assert "two votes" in result.unavailable["ensemble_certainty"]


def test_the_served_vote_is_the_first_step_of_this_turn():
    def step(name):
        return Message("assistant", tool_calls=(ToolCall(name, {}),)), Message("tool", "ok")

    messages = (Message("user", "Old"), *step("a"), Message("user", "New"), *step("b"), *step("c"))
    assert served_vote(turn(request=ChatRequest(messages))).choice == "b"


def test_declining_the_offered_tools_is_a_vote_and_plain_prose_is_not():
    offered = ChatRequest((Message("user", "Hi"),), tools=(ToolDefinition("pay"),))
    prose = "Paris is the capital of France."
    assert served_vote(turn(answer=prose, request=offered)) == Vote(NO_TOOL)
    assert served_vote(turn(answer=prose)) is None
    assert served_vote(turn(answer="Hello there!")) is None
    assert served_vote(turn(answer="Par", gaps={"answer": "it was cut"})) is None


@pytest.mark.parametrize(
    "reply", ["Billing.", "<think>Hm</think> billing", "This is about billing."]
)
def test_a_class_is_the_same_vote_however_it_is_put(reply):
    served = turn(answer="billing")
    assert vote_of(reply, (), served) == served_vote(served)
