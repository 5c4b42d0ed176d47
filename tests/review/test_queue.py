"""The review queue: who gets which answer, and labels that can be undone."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from msgspec.structs import replace
from scipy import stats

from sidecar.answers.context import Context
from sidecar.domain.errors import NotFoundError
from sidecar.domain.feedback import Feedback
from sidecar.domain.ids import draw
from sidecar.review import queue
from sidecar.review.queue import ReviewerQueue
from sidecar.store import answers
from sidecar.store.review_queue import Count
from tests.support.doubt import classified, doubtful, label, store, sure


def drain(desk):
    dealt = []
    while scored := desk.deal():
        dealt.append(scored)
        label(desk.context, {scored.id: True})
    return dealt


def test_the_queue_holds_flagged_and_audited_answers_and_no_others(make_context):
    context = make_context(flag={"audit_rate": 0.3})
    store(context, *(sure(f"s{number}") for number in range(20)), doubtful("d"), doubtful("done"))
    label(context, {"done": False})
    audited = {f"s{number}" for number in range(20) if draw("audit", f"s{number}") < 0.3}
    assert audited
    assert queue.waiting(context, None).total == Count(len(audited) + 1, exact=True)
    assert {scored.id for scored in drain(ReviewerQueue(context, "ann"))} == audited | {"d"}


def test_old_and_unsettled_answers_and_other_services_are_not_dealt(context, clock):
    store(context, doubtful("old"))
    clock.advance(days=31)
    store(context, doubtful("busy"), doubtful("other", service="shop"), doubtful("due"))
    with context.transaction() as tx:
        [busy] = answers.lock(tx.connection, ["busy"])
        answers.save(tx.connection, [replace(busy, status="resampling", settled=False)])
    assert [scored.id for scored in drain(ReviewerQueue(context, "ann", "clinic"))] == ["due"]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_audit_is_mixed_in_and_favours_no_score_age_or_lot(make_context):
    context = make_context(flag={"audit_rate": 0.5}, review={"audit_share": 0.6})
    random.seed(1)
    tops = {f"a{number}": 0.5 + number / 3000 for number in range(500)}
    store(context, *(classified(key, top) for key, top in tops.items()))
    dealt = [ReviewerQueue(context, f"reviewer {number}").deal() for number in range(80)]
    audited = [scored.id for scored in dealt if scored.audit]
    assert stats.binomtest(len(audited), 80, 0.6).pvalue > 0.01
    # An answer's number orders both its score and its arrival.
    assert stats.kstest([int(each[1:]) / 500 for each in audited], "uniform").pvalue > 0.01
    assert stats.kstest([draw("lot", each) for each in audited], "uniform").pvalue > 0.01


def set_verdicts(context, **verdicts):
    with context.transaction() as tx:
        locked = answers.lock(tx.connection, list(verdicts))
        changed = [replace(s, verdict=replace(s.verdict, **verdicts[s.id])) for s in locked]
        answers.save(tx.connection, changed)


def test_flagged_answers_are_dealt_most_doubtful_first_to_all_reviewers(make_context):
    context = make_context(flag={"audit_rate": 0})
    numbers = random.Random(1).sample(range(8), 8)
    store(context, *(classified(f"a{n}", 0.5 + n / 100, service=f"s{n % 2}") for n in numbers))
    ann, bob = ReviewerQueue(context, "ann"), ReviewerQueue(context, "bob")
    assert (ann.deal().id, bob.deal().id) == ("a0", "a1")
    ann.skip("a0")
    assert ann.deal().id == "a2"
    assert ReviewerQueue(context, "cy", "s1").deal().id == "a3"
    assert [scored.id for scored in drain(bob)] == ["a1", "a0", "a4", "a5", "a6", "a7"]


def test_doubts_that_are_only_ranks_do_not_keep_probabilities_or_old_answers_waiting(make_context):
    context = make_context(flag={"audit_rate": 0})
    random.seed(1)
    verdicts = {
        **{f"rank{n}": {"doubt": 0.99 - n / 100} for n in range(8)},
        **{f"chance{n}": {"doubt": 0.5 - n / 100, "p_correct": 0.5 + n / 100} for n in range(8)},
        **{f"old{n}": {"doubt": None} for n in range(4)},
    }
    store(context, *map(doubtful, verdicts))
    set_verdicts(context, **verdicts)
    dealt = [scored.id for scored in drain(ReviewerQueue(context, "ann"))]
    assert sorted(dealt) == sorted(verdicts)
    for scale in ("rank", "chance"):
        assert [each for each in dealt if scale in each] == [f"{scale}{n}" for n in range(8)]
    assert dealt.index("chance0") < dealt.index("rank7")


def test_reviewers_who_race_on_two_replicas_never_get_the_same_answer(make_context):
    replicas = [make_context(), make_context()]
    store(replicas[0], *(doubtful(f"a{number}") for number in range(24)))
    desks = [ReviewerQueue(replicas[number % 2], f"reviewer {number}") for number in range(4)]
    with ThreadPoolExecutor(4) as pool:
        dealt = [scored.id for hand in pool.map(drain, desks) for scored in hand]
    assert sorted(dealt) == sorted(f"a{number}" for number in range(24))


def test_a_lease_lasts_while_it_is_renewed_and_then_passes_on(context, clock):
    store(context, doubtful("a"))
    ann, bob = ReviewerQueue(context, "ann"), ReviewerQueue(context, "bob")
    assert ann.deal().id == ann.deal().id == "a"
    clock.advance(minutes=9)
    assert ann.hold("a")
    clock.advance(minutes=9)
    assert (bob.deal(), bob.hold("a")) == (None, False)
    clock.advance(minutes=2)
    assert bob.deal().id == "a"
    assert (ann.deal(), ann.hold("a")) == (None, False)


def test_an_answer_opened_by_its_link_is_kept_from_others_but_does_not_jump_the_queue(context):
    store(context, *(classified(f"a{number}", 0.5 + number / 300) for number in range(12)))
    ann = ReviewerQueue(context, "ann")
    assert ann.hold("a7")
    assert ann.deal().id != "a7"
    assert "a7" not in {scored.id for scored in drain(ReviewerQueue(context, "bob"))}


def test_a_skipped_answer_goes_to_others_and_comes_back_the_next_day(context, clock):
    store(context, doubtful("a"))
    ann = ReviewerQueue(context, "ann")
    ann.skip(ann.deal().id)
    assert (ann.deal(), ann.skipped()) == (None, 1)
    assert ReviewerQueue(context, "bob").deal().id == "a"
    clock.advance(hours=25)
    assert ann.deal().id == "a"


def test_a_long_queue_is_estimated_and_says_so(context):
    store(context, *(doubtful(f"a{number}") for number in range(600)))
    total = queue.waiting(context, None).total
    assert not total.exact
    assert total.value == pytest.approx(600, rel=0.25)


def test_undo_restores_what_the_reviewer_had_said(context):
    store(context, doubtful("a"))
    first = Feedback(False, "a", reviewer="ann", comment="no", true_label="virginica")
    withdrawal = queue.label(context, first)
    for _ in range(2):  # The second is a repeat, which adds nothing to the history.
        undo = queue.label(context, Feedback(True, "a", reviewer="ann"))
        assert queue.find(context, "a").label is True
        queue.label(context, undo)
        assert queue.label(context, first) == first
    assert queue.find(context, "a").true_label == "virginica"
    queue.label(context, withdrawal)
    assert queue.find(context, "a").label is None


def test_undo_works_on_a_replica_whose_clock_is_behind(context, clock, cleanup):
    behind = Context(context.settings, lambda: clock() - timedelta(seconds=30))
    cleanup.callback(behind.database.close)
    store(context, doubtful("a"))
    queue.label(behind, queue.label(context, Feedback(True, "a")))
    assert queue.find(context, "a").label is None


def test_a_label_for_an_unknown_answer_does_not_wait_for_it(context):
    with pytest.raises(NotFoundError):
        queue.label(context, Feedback(True, "a"))
    store(context, doubtful("a"))
    assert queue.find(context, "a").label is None
