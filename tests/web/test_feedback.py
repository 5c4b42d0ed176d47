import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sidecar.ingest.sweeper import Sweeper
from tests.support.records import iris_record
from tests.support.running import all_rows, client_of, total

TRACE = "0af7651916cd43dd8448eb211c80319c"


def give(api, **feedback):
    return api.post("/v1/feedback", json=feedback).json()


def label(api, answer_id="a1"):
    return api.get(f"/v1/answers/{answer_id}").json()["label"]


def history(api):
    statements = api.get("/v1/feedback?answer_id=a1").json()
    return [(statement["reviewer"], statement["correct"]) for statement in statements]


def counts(api):
    calibration = api.get("/v1/calibration?score=tool_entropy").json()
    return calibration["n_correct"], calibration["n_incorrect"]


TARGETS = [
    {"answer_id": "a1"},
    {"trace_id": TRACE.upper()},
    {"response_id": "r1"},
    {"id": "a1"},
    {"id": "r1"},
    {"id": TRACE},
]


@pytest.mark.parametrize("label_first", [False, True])
@pytest.mark.parametrize("target", [{"id": "AB" * 16}, {"id": TRACE.upper()}, {"trace_id": TRACE}])
def test_only_a_trace_id_changes_its_case(api, target, label_first):
    steps = [
        ("/v1/answers", iris_record("AB" * 16, trace_id=TRACE.upper())),
        ("/v1/feedback", {"correct": False, **target}),
    ]
    for route, body in reversed(steps) if label_first else steps:
        api.post(route, json=body)

    [answer] = api.get(f"/v1/answers?trace_id={TRACE}").json()["answers"]
    assert (answer["id"], answer["label"]) == ("AB" * 16, False)


@pytest.mark.parametrize("target", TARGETS)
def test_an_answer_can_be_named_by_any_of_its_ids(api, target):
    api.post("/v1/answers", json=iris_record(trace_id=TRACE, response_id="r1"))

    result = give(api, correct=False, true_label="virginica", **target)

    assert result == {"status": "applied", "answer_id": "a1"}
    answer = api.get("/v1/answers/a1").json()
    assert (answer["label"], answer["true_label"]) == (False, "virginica")


@pytest.mark.parametrize("target", TARGETS[:3])
def test_feedback_waits_through_a_restart_and_is_learned_once(api, make_context, target):
    assert [give(api, correct=True, **target)["status"] for _ in range(2)] == ["pending"] * 2

    restarted = make_context()
    api = client_of(restarted)
    answer = api.post("/v1/answers", json=iris_record(trace_id=TRACE, response_id="r1")).json()

    assert answer["label"] is True
    assert history(api) == [(None, True)]
    assert counts(api) == (1, 0)
    assert total(restarted, "sidecar_labels_total") == 1


@pytest.mark.slow
def test_the_same_label_twice_and_then_flipped_is_one_example_that_moves(api, context):
    api.post("/v1/answers", json=iris_record())
    give(api, answer_id="a1", correct=True)
    before = all_rows(context)

    assert give(api, answer_id="a1", correct=True)["status"] == "applied"
    assert all_rows(context) == before
    assert counts(api) == (1, 0)

    give(api, answer_id="a1", correct=False)
    assert counts(api) == (0, 1)
    assert history(api) == [(None, True), (None, False)]

    give(api, answer_id="a1", correct=None)
    assert (label(api), counts(api)) == (None, (0, 0))


def test_reviewers_who_disagree_are_both_kept_and_give_one_label(api):
    api.post("/v1/answers", json=iris_record())
    give(api, answer_id="a1", correct=True, reviewer="one")
    give(api, answer_id="a1", correct=False, reviewer="two")

    assert history(api) == [("one", True), ("two", False)]
    assert (label(api), counts(api)) == (False, (0, 1))


@pytest.mark.slow
def test_one_unknown_or_malformed_item_does_not_harm_the_others(api):
    api.post("/v1/answers", json=[iris_record("a1"), iris_record("a2")])
    items = [
        {"answer_id": "a1", "correct": True, "comment": "fine\x00\ud83d"},
        {"answer_id": "absent", "correct": True},
        {"answer_id": "a2", "correct": "maybe"},
        {"correct": True},
        {"answer_id": "a2", "correct": False},
    ]

    results = api.post("/v1/feedback", content=json.dumps(items)).json()

    statuses = [result["status"] for result in results]
    assert statuses == ["applied", "pending", "rejected", "rejected", "applied"]
    assert "$.correct" in results[2]["reason"]
    assert "answer_id" in results[3]["reason"]
    assert counts(api) == (1, 1)
    assert api.get("/v1/feedback?answer_id=a1").json()[0]["comment"] == "fine\ufffd\ufffd"


def test_a_malformed_label_by_itself_is_a_bad_request(api):
    reply = api.post("/v1/feedback", json={"answer_id": "a1"})
    assert (reply.status_code, "`correct`" in reply.json()["detail"]) == (400, True)


def test_a_trace_with_several_answers_is_rejected_with_their_ids(api):
    api.post("/v1/answers", json=[iris_record(name, trace_id=TRACE) for name in ("a1", "a2")])

    result = give(api, trace_id=TRACE, correct=True)

    assert (result["status"], result["candidates"]) == ("rejected", ["a1", "a2"])
    assert counts(api) == (0, 0)


def test_a_langfuse_score_counts_only_under_a_configured_name(make_context):
    api = client_of(make_context(feedback={"evaluation_names": ["correctness"]}))
    api.post("/v1/answers", json=iris_record(trace_id=TRACE))
    score = {"id": "s1", "traceId": TRACE, "dataType": "BOOLEAN"}

    other, graded = api.post(
        "/v1/feedback",
        json=[
            score | {"name": "toxicity", "value": 1},
            score | {"name": "correctness", "value": 0.7},
        ],
    ).json()
    assert (other["status"], "evaluation_names" in other["reason"]) == ("applied", True)
    assert "0 or 1" in graded["reason"]
    assert label(api) is None

    assert give(api, name="correctness", value=0, **score)["status"] == "applied"
    assert history(api) == [("evaluation:correctness", False)]
    give(api, name="correctness", value="Correct", **score)
    assert label(api) is True


def test_waiting_labels_are_bounded_in_number_and_in_time(make_context, clock):
    context = make_context(feedback={"max_pending": 2, "pending_for": "1h"})
    api = client_of(context)
    results = [give(api, answer_id=name, correct=True) for name in ("a1", "a2", "a3")]
    assert [result["status"] for result in results] == ["pending", "pending", "rejected"]
    assert "max_pending" in results[2]["reason"]

    clock.advance(hours=2)
    Sweeper(context).step()

    assert api.post("/v1/answers", json=iris_record("a1")).json()["label"] is None
    assert give(api, answer_id="a3", correct=True)["status"] == "pending"


@pytest.mark.slow
def test_a_label_that_races_its_answer_is_never_lost(make_context):
    answering, labelling = client_of(make_context()), client_of(make_context())
    ids = [f"a{n}" for n in range(30)]

    with answering, labelling, ThreadPoolExecutor(2) as pool:
        for name in ids:
            stored = pool.submit(answering.post, "/v1/answers", json=iris_record(name))
            given = pool.submit(give, labelling, answer_id=name, correct=True)
            assert (stored.result().status_code, "reason" in given.result()) == (200, False)

    assert [label(answering, name) for name in ids] == [True] * 30
