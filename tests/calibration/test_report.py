from dataclasses import replace

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.console import Console

from benchmarks.calibration import (
    SCORE,
    SECOND,
    agent_traffic,
    make_traffic,
    reviewed,
    simulate,
    true_auroc,
)
from sidecar.calibration.figures import ScoreStudy
from sidecar.calibration.fitted import CertificationState
from sidecar.calibration.report import group_report
from sidecar.calibration.resampling_gain import resampling_worth
from sidecar.calibration.results import GroupReport, Report
from sidecar.calibration.risk import learn
from sidecar.calibration.targets import advance
from sidecar.calibration.terminal import render
from sidecar.config.settings import Settings

SETTINGS = Settings(flag={"target_error_rate": 0.5})


def report_of(traffic):
    risk = learn(traffic)
    progress = advance(CertificationState(), traffic, risk, SETTINGS.flag, 0, np.inf)
    return group_report(("shop", "small"), traffic, risk, progress, SETTINGS)


def words(group):
    console = Console(width=300)
    with console.capture() as captured:
        console.print(render(Report(None, (group,))))
    return captured.get()


def resampled(world, feature, rows):
    """As if only some rows had been paid for."""
    features = world.features | {feature: np.where(rows, world.features[feature], np.nan)}
    return replace(world, features=features, bought={feature: rows}, tokens=rows * 900.0)


def test_a_selectively_resampled_score_is_judged_on_the_audit_alone():
    world = simulate(np.random.default_rng(0), 30_000)
    near = np.abs(world.features[SCORE] - 1.15) < 0.05
    figures = ScoreStudy(resampled(world, SCORE, world.audit | near), SCORE).figures()
    assert (figures.basis, figures.n_correct + figures.n_incorrect) == ("audit", world.audit.sum())
    assert figures.auroc == pytest.approx(true_auroc(), abs=0.04)
    always = resampled(world, SCORE, np.ones(len(world), bool))
    assert ScoreStudy(always, SCORE).figures().basis == "all"


def test_without_an_audit_a_selective_score_is_not_judged():
    world = replace(simulate(np.random.default_rng(1), 500), audit=np.zeros(500, bool))
    figures = ScoreStudy(resampled(world, SCORE, world.features[SCORE] > 1), SCORE).figures()
    assert figures.auroc is None
    assert "audit_rate" in figures.unavailable["auroc"]


@pytest.mark.parametrize(("second", "verdict"), [("half", "earned"), ("noise", "not earned")])
def test_resampling_earns_its_tokens_only_by_adding_to_the_free_scores(second, verdict):
    world = simulate(np.random.default_rng(2), 20_000, second)
    worth = resampling_worth(resampled(world, SECOND, world.audit))
    assert (worth.verdict, worth.tokens_per_answer) == (verdict, 900)


@pytest.mark.slow
def test_steady_traffic_has_not_drifted():
    for seed in range(5):
        random = np.random.default_rng(seed)
        drift = report_of(reviewed(simulate(random, 5000), random)).drift
        assert [score.drifted for score in drift.scores] == [False]
        assert drift.calibration_drifted is False


def test_scores_that_shift_and_errors_that_the_scores_miss_are_told_apart():
    random = np.random.default_rng(3)
    shifted, worse = simulate(random, 6000), simulate(random, 6000)
    shifted.features[SCORE][-500:] += 0.15
    worse.wrong[-500:] = np.maximum(worse.wrong[-500:], random.random(500) < 0.15)
    assert "tool_entropy has drifted" in words(report_of(shifted))
    report = report_of(worse)
    assert (report.drift.scores[0].drifted, report.drift.calibration_drifted) == (False, True)
    assert report.drift.calibration.estimate == pytest.approx(0.15 * 0.89, abs=0.04)
    assert "differs from what p_correct predicted" in words(report)


@pytest.mark.slow
@settings(max_examples=60)
@given(
    st.integers(0, 2**32),
    st.integers(1, 150),
    st.lists(st.sampled_from([0, 0.1, 0.5, 1]), min_size=6, max_size=6),
)
def test_any_traffic_gives_a_report_without_nan(seed, size, shares):
    random = np.random.default_rng(seed)
    wrong, labelled, flagged, audit, paid, judged = (random.random(size) < p for p in shares)
    scores = {
        name: random.integers(random.integers(1, 5), size=size) / 3 for name in (SCORE, SECOND)
    }
    traffic = make_traffic(scores, wrong, flagged, audit=audit).keep_labels(labelled)
    traffic = resampled(replace(traffic, flag=traffic.flag * judged), SECOND, paid)
    with np.errstate(all="raise", under="ignore"):
        report = report_of(traffic)
    # JSON has no NaN, so one would come back as None.
    assert msgspec.json.decode(msgspec.json.encode(report), type=GroupReport) == report
    assert "shop / small" in words(report)


def test_the_error_rate_follows_the_audit_when_volunteers_disagree_with_it():
    random = np.random.default_rng(4)
    world = simulate(random, 10_000)
    volunteered = random.random(10_000) < np.where(world.wrong == 1, 0.5, 0.03)
    report = report_of(world.keep_labels(world.audit | volunteered))
    assert report.error_rate == report.audit_error_rate
    assert report.error_rate.estimate == pytest.approx(world.wrong[world.audit].mean(), abs=0.015)
    assert "disagree with the audit" in words(report)


def test_complaints_alone_give_no_error_rate():
    world = simulate(np.random.default_rng(5), 2000)
    rate = report_of(world.keep_labels(world.wrong == 1)).error_rate
    assert rate.estimate is None
    assert rate.low == pytest.approx(world.wrong.mean())


def test_a_report_of_many_signals_shows_the_best_and_counts_the_rest():
    text = words(report_of(agent_traffic(np.random.default_rng(6), 400, share_seen=0.3)[0]))
    assert "policy (low is doubtful)" in text
    assert "Weaker signals left out: 13." in text
