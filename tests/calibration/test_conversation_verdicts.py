"""Labels that came with verdicts on conversations leave the estimates unbiased."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.calibration import SCORE, make_traffic
from sidecar.calibration.rates import error_rate
from sidecar.calibration.risk import learn
from sidecar.calibration.traffic import JUDGED_RIGHT, JUDGED_WRONG, NO_VERDICT
from sidecar.calibration.weights import weigh_by_lead

CONVERSATIONS, TURNS = 1500, 4


def simulated(seed, praised, reported, followed_up=0.5, sampled=0.06):
    """Users judge these shares of the right and of the wrong conversations. Gives the true rate."""
    rng = np.random.default_rng(seed)
    score = rng.normal(size=(CONVERSATIONS, TURNS))
    wrong = rng.random(score.shape) < expit(score - 2.5)
    went_wrong, draws = wrong.any(axis=1, keepdims=True), rng.random((2, CONVERSATIONS, 1))
    judged = draws[0] < np.where(went_wrong, reported, praised)
    verdict = np.where(judged, np.where(went_wrong, JUDGED_WRONG, JUDGED_RIGHT), NO_VERDICT)
    labelled = (judged & (~went_wrong | (draws[1] < followed_up))) | (
        rng.random(score.shape) < sampled
    )
    traffic = make_traffic(
        {SCORE: score.ravel()},
        np.where(labelled, wrong, np.nan).ravel(),
        score.ravel() > 1.3,
        verdict=np.repeat(verdict.ravel(), TURNS),
    )
    return traffic, wrong.mean()


def estimate(traffic):
    return error_rate(traffic, weigh_by_lead(traffic))


@pytest.mark.slow
@pytest.mark.parametrize(("praised", "reported"), [(0, 0.6), (0.5, 0), (0.5, 0.2)])
def test_the_error_rate_is_unbiased_whichever_verdicts_users_give(praised, reported):
    errors, pooled, covered = [], [], 0
    for seed in range(40):
        traffic, truth = simulated(seed, praised, reported)
        found = estimate(traffic)
        errors.append(found.estimate - truth)
        covered += found.low <= truth <= found.high
        pooled.append(estimate(replace(traffic, verdict=traffic.verdict * 0)).estimate - truth)
    assert abs(np.mean(errors)) < 0.006
    assert covered >= 36
    assert abs(np.mean(pooled)) > 0.04, "the same labels mislead when they are pooled"


@pytest.mark.slow
def test_the_learned_risk_keeps_the_true_base_rate():
    trials = [simulated(seed, praised=0.5, reported=0.2) for seed in range(8)]
    errors = [learn(traffic).values.mean() - truth for traffic, truth in trials]
    assert np.mean(errors) == pytest.approx(0, abs=0.015)


def test_praise_alone_gives_no_error_rate_and_teaches_nothing():
    traffic, truth = simulated(1, praised=0.5, reported=0.5, followed_up=0.05, sampled=0)
    found = estimate(traffic)
    assert found.estimate is None
    assert found.low <= truth <= found.high
    assert learn(traffic).model is None
