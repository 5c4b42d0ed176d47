"""The review queue: who gets which answer, and labels that can be undone."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace
from scipy import stats

from sidecar.domain.ids import draw
from sidecar.review import queue
from sidecar.review.queue import ReviewerQueue
from sidecar.store import answers
from sidecar.store.review_queue import Count
from sidecar.store.search_filters import Filters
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
    assert [
        scored.id for scored in drain(ReviewerQueue(context, "ann", Filters(service="clinic")))
    ] == ["due"]


@pytest.mark.slow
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
    assert ReviewerQueue(context, "cy", Filters(service="s1")).deal().id == "a3"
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_long_queue_is_estimated_and_says_so(context):
    store(context, *(doubtful(f"a{number}") for number in range(600)))
    total = queue.waiting(context, None).total
    assert not total.exact
    assert total.value == pytest.approx(600, rel=0.25)


def test_a_narrowed_queue_deals_the_flagged_matches_of_its_search(make_context):
    context = make_context(flag={"audit_rate": 1})
    tagged = {"tags": {"release": "7"}}
    store(context, *(classified(f"a{n}", 0.5 + n / 100, **tagged) for n in (2, 0, 1)))
    store(context, doubtful("other"), sure("audited", **tagged))
    filters = Filters(tag="release:7", tool="CLASSIFY", q="which")
    assert ReviewerQueue(context, "bob", filters).deal().id == "a0"
    ann = ReviewerQueue(context, "ann", filters)
    assert ann.deal().id == ann.deal().id == "a1"
    assert [scored.id for scored in drain(ann)] == ["a1", "a2"]
    unflagged = ReviewerQueue(context, "ann", Filters(flagged="false", label="correct"))
    assert unflagged.deal().id == "audited"


@pytest.mark.slow
@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_audit_answers_are_dealt_in_proportion_to_their_recorded_priority(make_context):
    context = make_context(flag={"audit_rate": 1})
    random.seed(2)
    store(context, *(sure(f"{kind}{number}") for kind in "ab" for number in range(200)))
    with context.transaction() as tx:
        locked = answers.lock(tx.connection, [f"{k}{n}" for k in "ab" for n in range(200)])
        changed = [replace(each, priority=4 if each.id < "b" else 1) for each in locked]
        answers.save(tx.connection, changed)
    dealt = [ReviewerQueue(context, f"reviewer {number}").deal() for number in range(60)]
    assert stats.binomtest(sum(each.priority == 4 for each in dealt), 60, 0.8).pvalue > 0.01
