from dataclasses import replace

import numpy as np
import pytest

from benchmarks.calibration import (
    QUANTILES,
    SCORE,
    make_traffic,
    population,
    reviewed,
    simulate,
    true_risk,
)
from sidecar.calibration import certificate, schedule
from sidecar.calibration.fitted import CertificationState
from sidecar.calibration.targets import advance, describe, flagged_now
from sidecar.calibration.traffic import FLAGGED
from sidecar.config.flag import FlagSettings

FLAG = FlagSettings(target_error_rate=0.05)


def step(traffic, progress=None, flag=FLAG, period=np.inf):
    return advance(
        progress or CertificationState(), traffic, None, flag, traffic.time.max(), period
    )


def test_the_looks_never_spend_more_than_the_error_probability():
    shares = [schedule.spent(looks) for looks in range(40)]
    assert shares[0] == 0
    assert (np.diff(shares) > 0).all()
    assert shares[-1] < 1
    assert [schedule.looks_due(n, 0.05) for n in (249, 250, 499, 500, 2000)] == [0, 1, 1, 2, 4]


def test_the_test_sample_is_flagged_as_often_as_the_traffic():
    random = np.random.default_rng(0)
    traffic = reviewed(simulate(random, 20_000), random)
    split = certificate.split_labels(traffic)
    assert split.size == pytest.approx(1000, rel=0.1)
    assert traffic.labelled[split.test].all()
    flagged = traffic.flag == FLAGGED
    assert flagged[split.test].mean() == pytest.approx(flagged.mean(), abs=0.002)


def test_the_ranking_and_the_order_of_tests_never_see_a_test_label():
    traffic = simulate(np.random.default_rng(1), 2000)
    split = certificate.split_labels(traffic)
    flipped = replace(traffic, wrong=np.where(split.test, 1 - traffic.wrong, traffic.wrong))
    first, second = (certificate.prepare(each, split, 0.05, {}) for each in (traffic, flipped))
    assert (first.ranking, first.start) == (second.ranking, second.start)


def test_labels_between_looks_change_nothing():
    world = simulate(np.random.default_rng(2), 3900)
    progress = step(world.take(np.arange(2000)))
    assert progress.gate
    assert step(world, progress) == progress


@pytest.mark.slow
def test_an_app_just_over_its_target_is_seldom_certified_however_often_it_asks():
    lenient = FlagSettings(target_error_rate=0.1, confidence=0.8)
    certified = 0
    for seed in range(50):
        random, progress = np.random.default_rng(seed), CertificationState()
        world = make_traffic(
            {SCORE: np.zeros(2000)}, random.random(2000) < 0.101, np.zeros(2000, bool)
        )
        for end in range(125, 2001, 125):
            progress = step(world.take(np.arange(end)), progress, lenient)
        certified += progress.gate is not None
    assert 0 < certified <= 10


def test_too_few_labels_say_how_many_more_are_needed():
    traffic = simulate(np.random.default_rng(3), 100)
    state = describe(step(traffic), traffic, FLAG)
    assert (state.state, state.labels_needed) == ("waiting", 150)


def test_labels_on_flagged_answers_alone_certify_nothing():
    world = simulate(np.random.default_rng(4), 20_000)
    traffic = world.keep_labels(world.flag == FLAGGED)
    state = describe(step(traffic), traffic, FLAG)
    assert (state.state, state.labels_needed) == ("waiting", 250)


def test_volunteers_who_hide_errors_do_not_loosen_the_threshold():
    random = np.random.default_rng(5)
    world = simulate(random, 40_000)
    praised = (world.wrong == 0) & (random.random(len(world)) < 0.3)
    gate = step(world.keep_labels(world.audit | praised)).gate
    assert true_risk(QUANTILES)[~flagged_now(population(), gate)].mean() <= 0.05


def test_a_target_that_no_threshold_can_meet_is_called_so():
    random = np.random.default_rng(6)
    noise = make_traffic(
        {SCORE: random.random(1000)}, random.random(1000) < 0.3, np.zeros(1000, bool)
    )
    assert "raise the target" in describe(step(noise), noise, FLAG).reason


def test_an_app_that_meets_the_target_anyway_flags_nothing():
    random = np.random.default_rng(7)
    good = make_traffic(
        {SCORE: random.random(2000)}, random.random(2000) < 0.003, np.zeros(2000, bool)
    )
    state = describe(step(good), good, FLAG)
    assert (state.state, state.flag_rate) == ("certified", 0)


def test_a_certificate_that_later_labels_refute_is_withdrawn_and_old_labels_cannot_restore_it():
    random = np.random.default_rng(8)
    world = simulate(random, 8200)
    progress = step(world.take(np.arange(8000)))
    world.wrong[8000:] = random.random(200) < 0.3
    for _ in range(2):
        progress = step(world, progress)
        assert progress.gate is None
    assert "withdrawn" in describe(progress, world, FLAG).reason


def test_a_certificate_lapses_with_its_period_or_its_target():
    world = simulate(np.random.default_rng(9), 2100)
    progress = step(world.take(np.arange(2000)))
    left_in_window = world.take(np.arange(2000, 2100))
    assert step(left_in_window, progress).gate
    assert step(left_in_window, progress, period=50).gate is None
    assert describe(progress, world, FlagSettings(target_error_rate=0.01)).state == "waiting"


def test_a_flag_rate_holds_with_its_confidence():
    random = np.random.default_rng(10)
    cuts = np.array(
        [certificate.flag_rate_cut(random.random(400), 0.05, 0.95) for _ in range(1000)]
    )
    assert 0.94 <= np.mean(1 - cuts <= 0.05) <= 0.99
    assert certificate.flag_rate_cut(random.random(58), 0.05, 0.95) is None
    assert certificate.flag_rate_cut(random.random(59), 0.05, 0.95) is not None
