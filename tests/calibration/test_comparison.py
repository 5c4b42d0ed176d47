"""A short form of `benchmarks/comparison.py`: verdicts and intervals against a known truth."""

import numpy as np
import pytest
from scipy.stats import beta

from benchmarks.comparison import APPS, App, alerts, as_sample, changes, compared, trials
from sidecar.calibration.comparison.intervals import labelled_error_rate, mean_of

pytestmark = pytest.mark.slow

BIASED = App(500, labelled=(0.1, 0.6))


@pytest.mark.parametrize(
    "app",
    [App(100), App(60, 5), App(60, 5, session_ids=False), App(60, 4, labelled=(1, 1)), BIASED],
    ids=["one turn", "five turns", "no session ids", "labelled turns", "biased labels"],
)
def test_two_halves_of_one_release_are_seldom_called_different(app):
    verdicts = [each.verdict for each in trials(60, app, (0.2, 0.2))]
    assert verdicts.count("unclear") >= 57


def test_labelling_one_side_by_its_flags_does_not_make_it_worse():
    """Unweighted, that side's labels would be 38% wrong against 20%."""
    found = list(trials(20, App(500, labelled=(0.3, 0.3)), (0.2, 0.2), other=BIASED))
    assert {each.basis for each in found} == {"labels"}
    assert np.mean([each.b.error_rate.estimate for each in found]) == pytest.approx(0.2, abs=0.03)
    assert [each.verdict for each in found].count("unclear") >= 19


def test_the_interval_covers_a_true_rise_under_biased_labels():
    found = list(trials(20, BIASED, (0.07, 0.33)))
    rises = [each.error_rate_difference for each in found]
    assert sum(each.low <= 0.26 <= each.high for each in rises) >= 19
    assert [each.verdict for each in found].count("worse") >= 15


def test_a_rise_in_findings_shows_through_conversations_of_very_unlike_length():
    found = list(trials(5, App(600, 5), (0.05, 0.45)))
    assert {(each.verdict, each.basis) for each in found} == {("worse", "signals")}


def test_the_alert_is_seldom_false_though_it_looks_again_and_again():
    assert sum(each is not None for each in alerts(20, App(400), (0.2, 0.2), looks=15)) <= 1
    assert all(alerts(2, App(400), (0.05, 0.6), looks=15))


@pytest.mark.parametrize(
    ("rates", "verdict"),
    [
        ((0.07, 0.33), "worse"),
        ((0.46, 0.08), "better"),
        ((0.07, 0.4, 0.07), "better"),
        ((0.4, 0.07, 0.4), "worse"),
        ((0.05, 0.65, 0.3), "worse"),
        ((0.2, 0.2), None),
    ],
)
def test_the_latest_lasting_change_is_named(rates, verdict):
    assert {each and each.verdict for each in changes(3, APPS["All labelled"], rates)} == {verdict}


def test_with_single_turns_the_interval_is_clopper_and_pearsons():
    sample = as_sample(App(80, labelled=(1, 1)).sample(np.random.default_rng(1), 0.3))
    wrong, rate = sample.traffic.wrong.sum(), mean_of(sample, sample.traffic.wrong, np.ones(80))
    assert rate.low == pytest.approx(beta.ppf(0.025, wrong, 81 - wrong))
    assert rate.high == pytest.approx(beta.ppf(0.975, wrong + 1, 80 - wrong))


def test_repeating_every_turn_of_a_conversation_narrows_no_interval():
    columns = App(80, labelled=(1, 1)).sample(np.random.default_rng(1), 0.3)
    once, tenfold = (labelled_error_rate(as_sample(*[columns] * n)) for n in (1, 10))
    assert (tenfold.low, tenfold.high) == pytest.approx((once.low, once.high), abs=0.01)


def test_a_signal_that_one_side_lacks_does_not_make_that_side_better():
    rng = np.random.default_rng(1)
    a, b = App().sample(rng, 0.9), App().sample(rng, 0.9, start=1.0)
    a["signals"] = ['{"unsupported_values":1,"failed_calls":0}'] * 300
    b["signals"], b["finding_codes"] = ['{"failed_calls":0}'] * 300, [None] * 300
    found = compared(as_sample(a), as_sample(b))
    assert (found.verdict, found.signals_left_out) == ("unclear", ("unsupported_values",))
