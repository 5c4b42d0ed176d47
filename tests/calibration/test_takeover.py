from dataclasses import replace

import numpy as np
import pytest

from benchmarks.calibration import SCORE, agent_traffic, run, with_doubt
from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.fitted import CertificationState
from sidecar.calibration.learned_flag import boundary, contest
from sidecar.calibration.risk import learn
from sidecar.calibration.targets import advance, describe, flagged_now
from sidecar.calibration.traffic import FLAGGED
from sidecar.config.flag import FlagSettings

DEFAULTS = FlagSettings()


def world(size=600, share_seen=0.1, seed=0):
    return agent_traffic(np.random.default_rng(seed), size, share_seen)[0]


def decided(traffic, flag=DEFAULTS, progress=None):
    risk = learn(traffic)
    progress = advance(progress or CertificationState(), traffic, risk, flag, 0, np.inf)
    return progress, describe(progress, traffic, flag, risk)


def test_a_gain_of_zero_seldom_crosses_the_boundary_though_it_is_tested_at_every_label():
    counts = np.arange(1, 3001)
    walks = np.random.default_rng(0).standard_normal((1000, 3000)).cumsum(axis=1) / counts**0.5
    assert (walks > 1.645)[:, 30:].any(axis=1).mean() > 0.25
    assert 0.005 < (walks > [boundary(n) for n in counts]).any(axis=1).mean() <= 0.05


def test_a_better_risk_takes_over_and_catches_more_at_no_higher_rate():
    progress, state = decided(world())
    assert state.state == "learned"
    assert state.auroc_risk > state.auroc_fixed + 0.1
    fresh, risk = agent_traffic(np.random.default_rng(1), 20_000, 0.1)
    now, before = flagged_now(fresh, progress.gate), fresh.flag == FLAGGED
    assert 0.12 < now.mean() <= before.mean()
    assert risk[now].sum() > 1.5 * risk[before].sum()


@pytest.mark.slow
def test_a_risk_that_is_no_better_does_not_take_over_however_often_it_is_tested():
    assert not run("takeover-needless", 0)["ever took over"]


def test_a_lead_too_small_to_take_over_is_enough_to_stay():
    risk = learn(world(150, 0.3))
    assert contest(risk, DEFAULTS, in_force=False).gate is None
    assert contest(risk, DEFAULTS, in_force=True).gate


@pytest.mark.parametrize("thresholds", [{"sta_s": 0.6}, {"failed_calls": 2}, {"x": {"above": 1}}])
def test_a_threshold_that_was_set_keeps_the_fixed_rules(thresholds):
    learned, _ = decided(world())
    flag = FlagSettings(thresholds=thresholds)
    assert learned.gate_for(flag) is None
    progress, state = decided(world(), flag, learned)
    assert (progress.gate, state.state) == (None, "fixed")
    assert f"sets {next(iter(thresholds))}" in state.reason


def test_switching_a_signal_off_does_not_stop_learning():
    assert decided(world(), FlagSettings(thresholds={"failed_calls": "off"}))[1].state == "learned"


def test_labels_on_flagged_answers_alone_say_nothing_of_the_rest():
    traffic = world(3000)
    _, state = decided(traffic.keep_labels(traffic.flag == FLAGGED))
    assert state.state == "fixed"
    assert "label the audit sample" in state.reason


def test_fixed_rules_that_flag_nothing_are_not_replaced_by_more_flags():
    traffic = with_doubt(world(), np.full(600, -2.0))
    _, state = decided(traffic)
    assert (state.state, state.flag_rate) == ("fixed", 0)
    assert "target_flag_rate" in state.reason


def test_a_flagged_answer_without_the_score_that_the_risk_rests_on_stays_flagged():
    traffic = world(1500, 0.0)
    score = -np.log(traffic.column("policy/"))
    score[::4] = np.nan
    traffic = replace(
        traffic, features={SCORE: score, DOUBT_FEATURE: traffic.column(DOUBT_FEATURE)}
    )
    flagged, before = flagged_now(traffic, decided(traffic)[0].gate), traffic.flag == FLAGGED
    assert (flagged[::4] >= before[::4]).all()
    assert (flagged != before).any()
    assert flagged.mean() <= before.mean()
