"""Verdicts on whole conversations, and the route that reads one."""

import pytest

from sidecar.answers.feedback import verdicts
from sidecar.calibration.traffic import JUDGED_RIGHT, JUDGED_WRONG, NO_VERDICT
from sidecar.ingest.sweeper import Sweeper
from sidecar.review import queue
from sidecar.review.queue import ReviewerQueue
from tests.support.databases import on_sqlite
from tests.support.doubt import classified, label, store, sure
from tests.support.running import all_rows, client_of


@pytest.fixture
def context(make_context):
    return make_context(flag={"audit_rate": 0}, feedback={"evaluation_names": ["thumbs"]})


def converse(context, session, *names, **fields):
    store(context, *(sure(name, question=name, session_id=session, **fields) for name in names))


def judge(api, correct, session="s", **fields):
    return api.post(
        "/v1/feedback", json={"session_id": session, "correct": correct} | fields
    ).json()


def labels(api, session="s"):
    return [each["label"] for each in api.get(f"/v1/conversations/{session}").json()["answers"]]


def test_wrong_labels_no_turn_and_sends_the_whole_conversation_to_the_queue(api, context):
    tops = {"a": 0.99, "b": 0.95, "c": 0.97}
    store(
        context, *(classified(key, top, question=key, session_id="s") for key, top in tops.items())
    )
    converse(context, "t", "x", "y")
    assert queue.waiting(context, None).total.value == 0
    assert judge(api, False) == {"status": "applied", "turns": 3}
    judge(api, False, "t")
    assert (labels(api), queue.waiting(context, None).total.value) == ([None] * 3, 5)
    dealt = []
    while scored := ReviewerQueue(context, "ann").deal():
        dealt.append(scored.id)
        label(context, {scored.id: scored.id != "b"})
    by_doubt = api.get("/v1/answers?session_id=s&order=doubt").json()["answers"]
    assert "".join(each["id"] for each in by_doubt) in "".join(dealt)
    assert len(dealt) == 5


def test_right_labels_every_turn_until_somebody_says_otherwise(api, context):
    converse(context, "s", "a", "b")
    converse(context, "reported", "c", "d")
    converse(context, "other", "e")
    label(context, {"a": False})
    judge(api, True)
    judge(api, False, "reported")
    assert labels(api) == [False, True]
    strata = sorted(context.reports.window(("clinic", "small")).traffic.verdict)
    assert strata == [NO_VERDICT, *[JUDGED_RIGHT] * 2, *[JUDGED_WRONG] * 2]
    before = all_rows(context)
    judge(api, True)
    assert all_rows(context) == before
    judge(api, None)
    assert labels(api) == [False, None]


@on_sqlite
def test_a_verdict_waits_for_its_turns_and_says_nothing_of_later_ones(api, context, clock):
    earlier = clock()
    assert judge(api, False, comment="Reopened") == {"status": "pending"}
    clock.advance(seconds=30)
    converse(context, "s", "a", time=earlier)
    assert labels(api) == [False]
    converse(context, "s", "late", time=earlier)
    converse(context, "s", "next")
    assert (labels(api), queue.waiting(context, None).total.value) == ([None] * 3, 2)
    assert judge(api, True)["turns"] == 3
    clock.advance(seconds=30)
    converse(context, "s", "last")
    assert labels(api) == [True, True, True, None]
    judge(api, True)
    assert labels(api) == [True] * 4


@on_sqlite
def test_a_turn_and_a_verdict_that_missed_each_other_are_joined(api, context, clock, monkeypatch):
    judge(api, True)
    with monkeypatch.context() as racing:
        racing.setattr(verdicts, "apply_verdicts", lambda *_: None)
        converse(context, "s", "a", "b")
    sweeper = Sweeper(context)
    for _ in range(3):
        sweeper.step()
        clock.advance(seconds=16)
    assert labels(api) == [True, True]


@on_sqlite
def test_a_session_of_several_services_needs_one_named(api, context):
    converse(context, "s", "a")
    converse(context, "s", "b", service="shop")
    assert "(clinic, shop); send `service`" in judge(api, True)["reason"]
    assert "about one answer" in judge(api, False, step=1)["detail"]
    judge(api, False, service="shop")
    assert labels(api) == [None, False]
    both, shop = (api.get(f"/v1/conversations/s?service={name}").json() for name in ("", "shop"))
    assert (both["service"], both["correct"], shop["correct"]) == (None, None, False)


@on_sqlite
def test_a_langfuse_score_of_a_session_is_a_verdict(api, context):
    converse(context, "s", "a", "b")
    api.post("/v1/feedback", json={"name": "thumbs", "value": 1, "sessionId": "s"})
    assert labels(api) == [True, True]


@on_sqlite
def test_erasing_a_session_takes_a_verdict_that_waits_and_refuses_more(api, context):
    judge(api, False, comment="Reopened")
    assert api.post("/v1/erasures", json={"session_ids": ["s"]}).json()["labels"] == 1
    assert judge(api, False)["status"] == "rejected"
    assert all_rows(context)["feedback"] == []


@on_sqlite
def test_only_a_listed_category_outlives_the_text(make_context):
    context = make_context(privacy={"store_text": False})
    api = client_of(context)
    converse(context, "s", "a", "b")
    for reviewer, category in (("ann", "made_up"), ("bob", "insulted Mr Smith")):
        judge(api, False, reviewer=reviewer, category=category, comment="Reopened")
    said = api.get("/v1/conversations/s").json()["feedback"]
    assert [(each["category"], each["comment"]) for each in said] == [
        ("made_up", None),
        (None, None),
    ]


def test_a_conversation_is_read_oldest_first_and_in_pages(api, context, clock):
    converse(context, "s/1", "c", "a", "b", time=clock())
    converse(context, "s/1", "first", time="2026-01-01T00:00:00Z")
    pages = [api.get("/v1/conversations/s%2F1?limit=3").json()]
    pages.append(api.get("/v1/conversations/s%2F1", params={"cursor": pages[0]["next"]}).json())
    assert [[each["id"] for each in page["answers"]] for page in pages] == [
        ["first", "c", "a"],
        ["b"],
    ]
    assert pages[1]["next"] is None
    assert api.get("/v1/conversations/s%2F1?service=shop").status_code == 404
