from scipy import stats

from sidecar.domain.ids import digest, draw


def test_a_digest_ignores_the_order_of_keys():
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})


def test_draws_are_uniform_and_independent_between_purposes():
    audit = [draw("audit", f"a{n}") for n in range(5000)]
    lot = [draw("lot", f"a{n}") for n in range(5000)]
    assert stats.kstest(audit, "uniform").pvalue > 0.01
    assert stats.pearsonr(audit, lot).pvalue > 0.01
