import numpy as np
import pytest
from scipy.stats import bootstrap, ks_2samp, mannwhitneyu, norm
from sklearn.metrics import roc_auc_score

from sidecar.evaluation.bootstrap import Bootstrap, mean_of


def answers(seed, count=200):
    random = np.random.default_rng(seed)
    wrong = np.arange(count) % 4 == 0
    return wrong, random.normal(wrong.astype(float)), random


@pytest.mark.parametrize("seed", range(3))
def test_the_values_are_those_of_other_libraries_despite_ties_and_gaps(seed):
    wrong, doubt, random = answers(seed)
    doubt = np.where(random.random(len(doubt)) < 0.2, np.nan, doubt.round())
    known, drawn = ~np.isnan(doubt), Bootstrap(wrong, seed)
    assert drawn.auroc(doubt).value == pytest.approx(roc_auc_score(wrong[known], doubt[known]))
    expected = ks_2samp(doubt[known & wrong], doubt[known & ~wrong]).statistic
    assert drawn.ks(doubt).value == pytest.approx(expected)


def test_the_interval_is_that_of_scipy():
    wrong, doubt, random = answers(0)

    def auroc(high, low, axis):
        return mannwhitneyu(high, low, axis=axis).statistic / (50 * 150)

    samples = doubt[wrong], doubt[~wrong]
    expected = bootstrap(samples, auroc, n_resamples=2000, method="percentile", rng=random)
    found = Bootstrap(wrong, 0).auroc(doubt).interval()
    assert found == pytest.approx(tuple(expected.confidence_interval), abs=0.01)


@pytest.mark.slow
def test_intervals_hold_the_true_auroc_about_as_often_as_they_say():
    truth, held = norm.cdf(1 / np.sqrt(2)), 0
    drawn = Bootstrap(answers(0, 80)[0], 0)
    for seed in range(100):
        low, high = drawn.auroc(answers(seed, 80)[1]).interval()
        held += low <= truth <= high
    assert 88 <= held <= 99


def test_a_difference_is_paired():
    wrong, doubt, _ = answers(0)
    drawn, better = Bootstrap(wrong, 0), doubt + 0.1 * wrong
    assert drawn.gain(doubt, 2 * doubt).interval() == (0, 0)
    assert drawn.gain(better, doubt).interval()[0] > 0
    assert drawn.auroc(better).interval()[0] < drawn.auroc(doubt).value
    # A score that only some answers have is compared on those alone.
    assert drawn.gain(np.where(doubt > 0, doubt, np.nan), doubt).value == 0


def test_a_mean_over_tasks_is_surer_than_each_task():
    parts = [Bootstrap(answers(seed)[0], seed).auroc(answers(seed)[1]) for seed in range(4)]
    mean = mean_of(parts)
    assert mean.value == pytest.approx(sum(part.value for part in parts) / 4)
    assert np.ptp(mean.interval()) == pytest.approx(np.ptp(parts[0].interval()) / 2, rel=0.2)


@pytest.mark.parametrize("errors", [0, 1, 9, 10])
def test_too_few_of_a_kind_give_no_figure(errors):
    assert Bootstrap(np.arange(10) < errors, 0).auroc(np.arange(10.0)) is None
