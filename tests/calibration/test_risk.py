from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.calibration import SCORE, SECOND, make_traffic, simulate
from sidecar.calibration.fitted import Ranking
from sidecar.calibration.risk import learn, ranks
from sidecar.config.flag import ThresholdSettings


def partly_scored(seed=0):
    """Two scores share the signal, and a third of the answers lack each."""
    world = simulate(np.random.default_rng(seed), 3000, second="half")
    world.features[SCORE][:1000] = world.features[SECOND][2000:] = np.nan
    return world


def test_with_many_labels_the_fit_is_that_of_plain_logistic_regression():
    world = simulate(np.random.default_rng(0), 8000, second="half")
    values = np.column_stack(list(world.features.values()))
    expected = LogisticRegression(C=1e6).fit(values, world.wrong).predict_proba(values)[:, 1]
    found = expit(ranks(Ranking(model=learn(world).model), world))
    assert np.abs(found - expected).mean() < 0.004


def test_an_answer_that_lacks_a_score_is_judged_by_the_rest():
    world = partly_scored()
    risk = learn(world).values
    for rows in np.split(np.arange(3000), 3):
        assert risk[rows].mean() == pytest.approx(world.wrong[rows].mean(), abs=0.02)
        assert roc_auc_score(world.wrong[rows], risk[rows]) > 0.7


@pytest.mark.parametrize("learned", [True, False])
def test_one_answer_ranks_as_it_does_among_many(learned):
    world = partly_scored()
    ranking = (
        Ranking(model=learn(world).model) if learned else Ranking(scales=ThresholdSettings().active)
    )
    together = ranks(ranking, world)
    for row in range(0, len(world), 50):
        values = {name: v[row] for name, v in world.features.items() if not np.isnan(v[row])}
        assert ranking.rank(values) == pytest.approx(together[row], abs=1e-11)


def test_noise_does_not_look_predictive_because_labels_are_held_out():
    held_out, in_sample = [], []
    for seed in range(15):
        random = np.random.default_rng(seed)
        noise = {f"sta_s/{n}": random.random(80) for n in range(8)}
        traffic = make_traffic(noise, np.arange(80) < 20, np.zeros(80, bool))
        risk = learn(traffic)
        held_out.append(roc_auc_score(traffic.wrong, risk.values))
        in_sample.append(roc_auc_score(traffic.wrong, ranks(Ranking(model=risk.model), traffic)))
    assert np.mean(held_out) < 0.55 < 0.6 < np.mean(in_sample)


def test_a_score_that_runs_the_wrong_way_is_turned_round():
    world = simulate(np.random.default_rng(1), 500)
    backwards = replace(world, features={SCORE: 2 - world.features[SCORE]})
    assert roc_auc_score(world.wrong, learn(backwards).values) > 0.8


def test_a_constant_score_gives_the_base_rate_and_a_perfect_one_no_certainty():
    wrong = np.arange(40) < 10
    constant = learn(make_traffic({SCORE: np.zeros(40)}, wrong, wrong & False)).model
    assert constant.p_correct({SCORE: 0.0})[0] == pytest.approx(0.75, abs=0.01)
    perfect = learn(make_traffic({SCORE: wrong * 1.0}, wrong, wrong)).model
    p_correct, low, _ = perfect.p_correct({SCORE: 0.0})
    assert low < 0.9 < p_correct < 1
