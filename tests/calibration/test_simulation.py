"""A short form of `benchmarks/calibration.py`, with the same bounds."""

import numpy as np
import pytest

from benchmarks.calibration import by_figure, run

pytestmark = pytest.mark.slow


def figures(experiment, runs):
    return by_figure(run(experiment, seed) for seed in range(runs))


@pytest.mark.parametrize("experiment", ["error-rate", "error-rate-second-score"])
def test_the_error_rate_survives_biased_labelling(experiment):
    found = figures(experiment, 150)
    assert found["unweighted estimate"].mean() > 0.25
    assert found["within 2 points"].mean() >= 0.93
    assert found["interval covers"].mean() >= 0.93


def test_a_certified_threshold_keeps_its_promise_and_flags_little_more_than_it_must():
    found = figures("threshold", 20)
    assert found["promise held throughout"].mean() >= 0.93
    assert np.median(found["flagged beyond the ideal"]) <= 0.1


def test_p_correct_is_calibrated_on_fresh_answers():
    found = figures("p-correct", 20)
    assert found["calibration error"].max() <= 0.03
    assert found["Brier above the oracle"].max() <= 0.005


@pytest.mark.parametrize("experiment", ["useless-scores", "useless-scores-biased"])
def test_useless_scores_cost_little_with_few_labels(experiment):
    assert figures(experiment, 30)["AUROC lost"].mean() <= 0.02


@pytest.mark.parametrize("experiment", ["queue", "queue-learned"])
def test_the_error_rate_survives_a_queue_in_order_of_doubt(experiment):
    found = figures(experiment, 40)
    assert found["unweighted estimate"].mean() > 0.22
    assert found["estimate"].mean() == pytest.approx(0.11, abs=0.01)
    assert found["interval covers"].mean() >= 0.9


def test_few_labels_do_not_spoil_the_label_free_doubt():
    assert figures("noise-signals-50", 20)["AUROC lost"].mean() <= 0.025
