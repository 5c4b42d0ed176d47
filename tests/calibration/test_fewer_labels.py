"""Predictors and priorities narrow the error rate, and never bias it."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.calibration import ERROR_RATE, make_traffic
from benchmarks.fewer_labels import JUDGES, earlier_model, estimate
from sidecar.calibration.features import RISK_FEATURE
from sidecar.calibration.label_priority import priority_of
from sidecar.calibration.rates import error_rate
from sidecar.calibration.traffic import UNFLAGGED
from sidecar.calibration.weights import weigh_by_lead
from sidecar.config.flag import FlagSettings
from sidecar.domain.scores import Verdict


def rate_of(traffic):
    return error_rate(traffic, weigh_by_lead(traffic))


def judged_traffic(random, size=20_000):
    """A judge that is right on 75% of wrong answers and on 90% of right ones."""
    wrong = random.random(size) < 0.2
    says = random.random(size) < np.where(wrong, 0.75, 0.1)
    return make_traffic({}, wrong, np.zeros(size, dtype=bool)), says


def test_one_predictor_gives_the_post_stratified_estimate():
    traffic, says = judged_traffic(np.random.default_rng(1))
    labelled = np.arange(len(traffic)) < 1000
    by_hand = sum(
        np.mean(says == side) * traffic.wrong[labelled & (says == side)].mean() for side in (0, 1)
    )
    plain = rate_of(traffic.keep_labels(labelled))
    rate = rate_of(traffic.keep_labels(labelled).with_feature(RISK_FEATURE, says.astype(float)))
    assert rate.estimate == pytest.approx(by_hand)
    explained = np.corrcoef(says, traffic.wrong)[0, 1] ** 2 * (1 - labelled.mean())
    narrowing = (rate.high - rate.low) / (plain.high - plain.low)
    assert narrowing == pytest.approx((1 - explained) ** 0.5, abs=0.03)


def test_a_predictor_of_noise_changes_little():
    random = np.random.default_rng(2)
    traffic = judged_traffic(random)[0].keep_labels(np.arange(20_000) < 500)
    plain, rate = map(rate_of, (traffic, traffic.with_feature(RISK_FEATURE, random.random(20_000))))
    assert (rate.low, rate.high) == pytest.approx((plain.low, plain.high), abs=0.003)


def test_an_audit_that_a_judge_has_sorted_still_speaks_for_answers_that_it_never_saw():
    random = np.random.default_rng(3)
    traffic, says = judged_traffic(random)
    audit = random.random(len(traffic)) < 0.1
    shown = make_traffic(
        {},
        traffic.wrong,
        flagged=audit & says,
        audit=audit,
        free_flag=np.where(audit, UNFLAGGED, -1),
        priority=np.where(audit & says, 5, 1),
    )
    asked = audit & (random.random(len(traffic)) < shown.priority / 5)
    assert rate_of(shown.keep_labels(asked)).estimate == pytest.approx(0.2, abs=0.03)
    # Taken for ordinary flags, the judge's would make the unflagged traffic look clean.
    naive = replace(shown, free_flag=np.full(len(shown), -1), priority=np.ones(len(shown), int))
    assert rate_of(naive.keep_labels(asked)).estimate < 0.12


@pytest.mark.slow
def test_labels_as_the_queue_deals_them_give_the_true_rate():
    random = np.random.default_rng(4)
    ranking = earlier_model(JUDGES["good"], random)
    runs = [estimate(random, JUDGES["good"], ranking, 900, size=20_000) for _ in range(8)]
    assert np.mean([run["estimate"] for run in runs]) == pytest.approx(ERROR_RATE, abs=0.012)
    assert all(run["width"] < run["width with no predictor"] for run in runs)


def test_the_least_foreseeable_label_is_asked_for_most():
    def priority(p_correct, **flag):
        return priority_of(Verdict(p_correct=p_correct), FlagSettings(**flag))

    assert [priority(p) for p in (1.0, 0.99, 0.9, 0.5, 0.1, 0.0)] == [1, 1, 3, 5, 3, 1]
    assert priority(0.99, target_error_rate=0.05) == priority(0.5, target_error_rate=0.05)
