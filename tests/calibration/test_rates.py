from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks.calibration import SCORE, make_traffic, reviewed, simulate
from sidecar.calibration.rates import error_rate, label_warnings, weighted_share
from sidecar.calibration.traffic import FLAGGED, join
from sidecar.calibration.weights import weigh_by_lead


def rate_and_warnings(traffic):
    weighting = weigh_by_lead(traffic)
    return error_rate(traffic, weighting), label_warnings(traffic, weighting)


@pytest.mark.slow
@given(st.integers(0, 40), st.integers(0, 40), st.floats(0.1, 50))
def test_equal_weights_give_the_clopper_pearson_interval(hits, misses, weight):
    size = hits + misses + 1
    exact = stats.binomtest(hits, size).proportion_ci()
    found = weighted_share((np.arange(size) < hits).astype(float), np.full(size, weight))
    assert found == pytest.approx((hits / size, exact.low, exact.high), abs=1e-8)


@given(
    st.lists(
        st.tuples(
            st.sampled_from([0, 0.5, 1, np.nan]), st.sampled_from([0, 1, np.nan]), st.booleans()
        ),
        min_size=1,
        max_size=60,
    )
)
def test_weights_add_up_to_the_traffic_that_labels_speak_for(rows):
    score, wrong, flagged = (np.array(column) for column in zip(*rows, strict=True))
    traffic = make_traffic({SCORE: score.astype(float)}, wrong, flagged)
    weighting = weigh_by_lead(traffic)
    assert weighting.weights.sum() == pytest.approx(weighting.covered.sum())
    assert ((weighting.weights > 0) == traffic.labelled).all()


def test_with_every_answer_labelled_every_weight_is_one():
    assert (weigh_by_lead(simulate(np.random.default_rng(0), 500)).weights == 1).all()


def test_reviewing_the_top_of_the_queue_first_does_not_bias_the_rate():
    world = simulate(np.random.default_rng(1), 60_000)
    top = world.features[SCORE] > np.quantile(world.features[SCORE], 0.955)
    rate, warnings = rate_and_warnings(world.keep_labels(top | world.audit))
    assert rate.estimate == pytest.approx(world.wrong.mean(), abs=0.012)
    assert warnings == []


def test_a_range_of_scores_without_labels_is_named_and_left_open():
    world = simulate(np.random.default_rng(2), 4000)
    rate, warnings = rate_and_warnings(world.keep_labels(world.features[SCORE] > 1))
    assert rate.estimate is None
    assert rate.low < world.wrong.mean() < rate.high
    [warning] = warnings
    assert "no labels on unflagged answers with tool_entropy from" in warning


def test_ranges_without_labels_share_one_warning_with_enough_digits():
    score = 0.999 + np.arange(100) / 1e5
    wrong = np.where(np.isin(np.arange(100), (25, 75)), 0, np.nan)
    [warning] = rate_and_warnings(make_traffic({SCORE: score}, wrong, np.zeros(100, bool)))[1]
    assert "tool_entropy from 0.999 to 0.9992 or from" in warning
    assert "(90% of traffic)" in warning


def test_people_who_report_wrong_answers_more_readily_are_noticed():
    random = np.random.default_rng(3)
    world = simulate(random, 10_000)
    reported = random.random(len(world)) < np.where(world.wrong == 1, 0.3, 0.05)
    [warning] = rate_and_warnings(world.keep_labels(world.audit | reported))[1]
    assert "volunteered labels disagree with the audit" in warning
    assert rate_and_warnings(reviewed(world, random))[1] == []


def test_a_flag_that_moves_over_time_does_not_bias_the_rate():
    random = np.random.default_rng(4)
    world = simulate(random, 60_000)
    wider = (world.time > 30_000) & (world.features[SCORE] > 1)
    moved = replace(world, flag=np.where(wider, FLAGGED, world.flag))
    rate, _ = rate_and_warnings(reviewed(moved, random))
    assert rate.estimate == pytest.approx(world.wrong.mean(), abs=0.008)


def test_groups_that_are_labelled_at_different_rates_are_weighted_apart():
    def group(wrong):
        return make_traffic({SCORE: np.zeros(100)}, wrong, np.zeros(100, bool))

    seldom_labelled = group([0] * 10 + [np.nan] * 90)
    assert rate_and_warnings(join([group([1] * 100), seldom_labelled]))[0].estimate == 0.5
