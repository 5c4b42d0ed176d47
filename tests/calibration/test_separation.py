import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from sidecar.calibration import separation
from sidecar.calibration.separation import Labelled

examples = st.lists(
    st.tuples(st.integers(0, 6), st.booleans(), st.integers(1, 5)), min_size=2, max_size=30
).filter(lambda rows: len({wrong for _, wrong, _ in rows}) == 2)


def labelled(rows):
    values, wrong, weights = zip(*rows, strict=True)
    return Labelled(np.array(values, float), np.array(wrong), np.array(weights, float))


@pytest.mark.slow
@given(examples)
def test_a_weight_counts_like_so_many_copies(rows):
    sample = labelled(rows)
    values, wrong = (
        np.repeat(a, sample.weights.astype(int)) for a in (sample.values, sample.wrong)
    )
    area, low, high = separation.auroc(sample)
    assert area == pytest.approx(roc_auc_score(wrong, values))
    assert 0 <= low <= area <= high <= 1
    expected = stats.ks_2samp(values[~wrong], values[wrong]).statistic
    assert separation.ks_test(sample)[0] == pytest.approx(expected)
    tails = separation.tails(sample, 3)
    assert tails.correct_below == pytest.approx(stats.ecdf(values[~wrong]).cdf.evaluate(3))
    assert tails.incorrect_above == pytest.approx(stats.ecdf(values[wrong]).sf.evaluate(3))


@given(examples)
def test_curves_account_for_every_label(rows):
    sample = labelled(rows)
    caught = [point.caught for point in separation.catch_curve(sample)]
    assert caught == sorted(caught)
    assert caught[-1] == pytest.approx(1)
    assert sum(separation.histogram(sample, 0, 6).incorrect) == pytest.approx(1)
    overall = sum(part.share * part.error_rate for part in separation.reliability(sample))
    assert overall == pytest.approx(np.average(sample.wrong, weights=sample.weights))


def test_the_variance_of_the_auroc_agrees_with_the_bootstrap():
    random = np.random.default_rng(0)
    wrong = random.random(400) < 0.2
    sample = Labelled(random.normal(wrong * 1.2), wrong, random.choice([1.0, 8.0], 400))
    redrawn = [
        separation.auroc_terms(Labelled(sample.values[i], wrong[i], sample.weights[i]))[0]
        for i in random.integers(400, size=(1000, 400))
    ]
    _, pull = separation.auroc_terms(sample)
    assert np.linalg.norm(pull) == pytest.approx(np.std(redrawn), rel=0.1)


def test_a_perfect_split_of_few_labels_claims_no_certainty():
    area, low, _ = separation.auroc(labelled([(0, False, 1), (1, False, 1), (2, True, 1)]))
    assert area == 1
    assert low < 0.5


def test_a_constant_score_catches_errors_at_the_review_rate():
    curve = separation.catch_curve(labelled([(1, n < 3, 1) for n in range(10)]))
    assert [point.caught for point in curve] == pytest.approx(separation.REVIEW_RATES)


def test_weights_do_not_inflate_the_evidence_of_the_ks_test():
    random = np.random.default_rng(1)
    wrong, weights = np.arange(300) < 60, np.tile([1.0, 16.0], 150)
    pvalues = [
        separation.ks_test(Labelled(random.random(300), wrong, weights))[1] for _ in range(400)
    ]
    assert np.mean(np.array(pvalues) < 0.05) < 0.07
