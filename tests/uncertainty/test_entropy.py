import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from sidecar.uncertainty.entropy import binned_normal_entropy, entropy, softmax


@given(st.lists(st.floats(0, 1e6, allow_subnormal=False), min_size=1).filter(any))
def test_entropy_agrees_with_scipy(weights):
    assert entropy(weights) == pytest.approx(stats.entropy(weights), abs=1e-9)


@given(st.lists(st.floats(-1e3, 1e3), min_size=1), st.floats(0.01, 10))
def test_softmax_agrees_with_scipy(values, temperature):
    expected = special.softmax(np.array(values) / temperature)
    assert softmax(values, temperature) == pytest.approx(expected, abs=1e-9)


def test_a_certain_outcome_has_entropy_zero_with_no_minus_sign():
    assert str(entropy([1.0, 0.0])) == "0.0"


@pytest.mark.parametrize("width", [0.01, 0.2, 0.5, 1, 3, 7.99, 8.01, 50])
def test_a_rounded_normal_has_the_entropy_of_its_bins(width):
    edges = np.arange(-1000, 1001) + 0.5
    expected = stats.entropy(np.diff(stats.norm(0, width).cdf(edges)))
    assert binned_normal_entropy(width * 250, 250) == pytest.approx(expected, abs=1e-6)
