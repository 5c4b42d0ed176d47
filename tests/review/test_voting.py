"""Labels given on the pages: whose they are, and how they are undone."""

from datetime import timedelta

import pytest

from sidecar.answers.context import Context
from sidecar.domain.erasure import ErasureRequest
from sidecar.domain.errors import ConflictError, NotFoundError
from sidecar.domain.labels import standing
from sidecar.privacy.erasing import erase
from sidecar.review import queue, voting
from sidecar.review.voting import PageLabel
from tests.support.databases import on_sqlite
from tests.support.doubt import doubtful, store


@pytest.fixture
def context(context):
    store(context, doubtful("a"))
    return context


def give(context, correct, action, browser="one", **fields):
    voting.label(context, browser, PageLabel("a", correct, action, **fields))


def undo(context, action, confirmed=True):
    return voting.undo(context, "a", action, confirmed)


def votes(context, *fields):
    found = standing(queue.history(context, "a"))
    return [tuple(getattr(vote, name) for name in ("correct", *fields)) for vote in found]


@on_sqlite
def test_two_reviewers_without_a_name_each_have_their_own_vote(context):
    give(context, True, "1")
    give(context, False, "2", browser="two")
    assert votes(context) == [(True,), (False,)]
    undo(context, "1")
    assert votes(context) == [(False,)]


@on_sqlite
def test_one_person_is_one_voter_however_the_name_is_typed_or_left_out(context, api):
    give(context, True, "1")
    give(context, False, "2", reviewer="Ann Lee")
    assert votes(context, "reviewer") == [(False, "Ann Lee")]
    undo(context, "2")
    assert votes(context, "reviewer") == [(True, voting.unnamed_reviewer("one"))]
    give(context, False, "3", reviewer="Ann Lee")
    api.post("/v1/feedback", json={"answer_id": "a", "correct": True, "reviewer": " ann  LEE"})
    assert votes(context) == [(True,)]
    assert undo(context, "3") == "changed"


def test_undo_restores_what_the_reviewer_had_said_and_may_be_asked_twice(context):
    give(context, False, "1", comment="no", true_label="virginica", step=1, category="other")
    give(context, True, "2")
    assert votes(context, "true_label") == [(True, None)]
    assert undo(context, "2") == undo(context, "2") == "undone"
    assert votes(context, "comment", "true_label", "step") == [(False, "no", "virginica", 1)]
    undo(context, "1")
    assert queue.find(context, "a").label is None


@on_sqlite
def test_a_label_that_its_undo_overtook_is_dropped(context):
    assert undo(context, "1", confirmed=False) == "undone"
    give(context, True, "1")
    assert votes(context) == []
    assert undo(context, "2") == "forgotten"


@on_sqlite
def test_a_comment_keeps_the_rest_of_a_label_on_the_page_and_in_the_api(context, api):
    kept = ("true_label", "step", "category", "comment")
    give(context, False, "1", reviewer="ann", true_label="virginica", step=0, category="other")
    give(context, False, "2", reviewer="ann", comment="Also rude", category=None)
    assert votes(context, *kept) == [(False, "virginica", 0, None, "Also rude")]
    again = {"answer_id": "a", "correct": False, "reviewer": "ann"}
    api.post("/v1/feedback", json=again | {"comment": "Rude"})
    assert votes(context, *kept) == [(False, "virginica", 0, None, "Rude")]
    api.post("/v1/feedback", json=again | {"true_label": ""})
    assert votes(context, *kept) == [(False, None, 0, None, "Rude")]


@on_sqlite
def test_a_step_that_cannot_be_is_refused(api):
    wrong = {"answer_id": "a", "correct": False}
    results = api.post("/v1/feedback", json=[wrong | {"step": 3}, wrong | {"turns_ago": 1}]).json()
    assert "its steps are 0 to 2" in results[0]["reason"]
    assert "send the step too" in results[1]["reason"]


@on_sqlite
def test_a_verdict_that_was_not_seen_is_not_flipped_unawares(context):
    give(context, True, "1", browser="two", reviewer="Bob", seen=0)
    with pytest.raises(ConflictError, match="Bob marked this answer correct"):
        give(context, False, "2", seen=0)
    give(context, True, "3", browser="three", seen=0)
    give(context, False, "4", seen=2)
    assert votes(context) == [(True,), (True,), (False,)]


@on_sqlite
def test_undo_works_on_a_replica_whose_clock_is_behind(context, clock, cleanup):
    behind = Context(context.settings, lambda: clock() - timedelta(seconds=30))
    cleanup.callback(behind.database.close)
    give(context, True, "1")
    undo(behind, "1")
    assert queue.find(context, "a").label is None


@on_sqlite
def test_an_answer_that_is_gone_takes_no_label_and_has_nothing_to_undo(context):
    give(context, True, "1")
    erase(context, ErasureRequest(answer_ids=["a"]))
    assert undo(context, "1") == "gone"
    with pytest.raises(NotFoundError):
        voting.label(context, "one", PageLabel("later", True))
    store(context, doubtful("later"))
    assert queue.find(context, "later").label is None
