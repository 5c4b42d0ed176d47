import math
import subprocess
import sys

import pytest
from msgspec.structs import replace
from pydantic import ValidationError

from sidecar.calibration import Fitted, check_thresholds, decide_flag, near_decision
from sidecar.calibration.fitted import CertifiedThreshold, Logistic, Ranking
from sidecar.config.flag import FlagSettings
from sidecar.domain.errors import SettingsError
from sidecar.domain.scores import Assessment, Ensemble, Scores
from sidecar.domain.turn import Turn
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.weighing import FLAG_LOG_ODDS

DEFAULTS = FlagSettings()
MODEL = Logistic(
    features=("tool_entropy/",),
    centres=(0.5,),
    spreads=(0.25,),
    coefficients=(-2.0, 1.0, 0.0),
    covariance=((0.04, 0, 0), (0, 0.01, 0), (0, 0, 0)),
)


def assessed(tool=0.0, predictive=None, semantic=None, certainty=None, served=None, marginal=None):
    scores = Scores(
        tool_entropy=tool,
        predictive_entropy=predictive,
        semantic_entropy=semantic,
        sta_p=None if predictive is None else tool + predictive,
        sta_s=None if semantic is None else tool + semantic,
        marginal_entropy=marginal,
        ensemble_certainty=certainty,
    )
    share = certainty if served is None else served
    return Assessment(scores=scores, ensemble=Ensemble({}, "a", share) if certainty else None)


def entropy(*shares):
    return -sum(share * math.log(share) for share in shares)


def reasons(assessment, **thresholds):
    return decide_flag(assessment, FlagSettings(thresholds=thresholds), None).flag_reasons


def gated(cut, **target):
    gate = CertifiedThreshold(Ranking((MODEL,)), cut, FlagSettings(**target).goal)
    return Fitted((MODEL,), gate)


@pytest.mark.parametrize(
    ("scores", "thresholds", "expected"),
    [
        ({"semantic": 0.0, "marginal": 0.0}, {}, ((), None)),
        ({"semantic": 0.0, "marginal": 0.69}, {}, (("marginal_entropy",), "tool")),
        ({"semantic": 0.69, "marginal": 0.1}, {}, (("semantic_entropy",), "answer")),
        ({"semantic": 0.0, "marginal": 0.0}, {"sta_s": 0.6}, (("sta_s",), "tool")),
        ({"semantic": 0.0, "marginal": 0.0}, {"marginal_entropy": "off"}, (("sta_s",), "tool")),
    ],
)
def test_a_tool_s_doubt_counts_as_far_as_it_reaches_the_answer(scores, thresholds, expected):
    verdict = decide_flag(assessed(1.5, 0.1, **scores), FlagSettings(thresholds=thresholds), None)
    assert (verdict.flag_reasons, verdict.stage_in_doubt) == expected


def test_a_doubtful_tool_is_worth_resampling_only_if_its_outcomes_are_replayed():
    assert near_decision(assessed(1.5, 0.1), DEFAULTS, None) == 0
    assert near_decision(assessed(1.5, 0.1), DEFAULTS, None, marginal=True) == pytest.approx(0.9)
    assert near_decision(assessed(1.5, 0.8), DEFAULTS, None, marginal=True) == pytest.approx(0.2)


def test_a_sure_reply_is_not_worth_samples_unless_its_tool_leaves_no_room():
    nearness = [near_decision(assessed(tool, 0.02), DEFAULTS, None) for tool in (0, 0.5, 0.59)]
    assert nearness == pytest.approx([0.02, 0.12, 1])


def test_an_unsure_call_is_worth_resampling_only_for_votes_that_could_flag_it():
    def near(confidence, votes):
        scores = Scores(tool_entropy=0.0, predictive_entropy=0.0, call_confidence=confidence)
        return near_decision(Assessment(scores=scores), DEFAULTS, None, votes=votes)

    assert near(0.76, votes=True) == pytest.approx(0.8)
    assert near(0.76, votes=False) == near(0.6, votes=True) == 0


def test_the_fullest_score_speaks_for_its_parts():
    verdict = decide_flag(assessed(0.673, 0.25, 0.693, 2 / 3), DEFAULTS, None)
    assert (verdict.flag_reasons, verdict.stage_in_doubt) == (("sta_s",), "tool")
    assert verdict.p_correct is None
    assert "uncalibrated" in verdict.uncalibrated


@pytest.mark.parametrize("rest", [{}, {"predictive": 0.02}, {"predictive": 0.02, "semantic": 0.0}])
@pytest.mark.parametrize(
    ("shares", "flagged"), [((0.58, 0.4, 0.02), True), ((0.51, 0.49), True), ((0.97, 0.03), False)]
)
def test_an_unsure_classifier_flags_however_fluent_the_reply(shares, flagged, rest):
    assert decide_flag(assessed(entropy(*shares), **rest), DEFAULTS, None).flagged is flagged


def test_a_split_vote_or_a_served_loser_flags_the_call():
    assert reasons(assessed(certainty=0.55)) == ("ensemble_certainty",)
    assert reasons(assessed(certainty=0.7)) == ()
    verdict = decide_flag(assessed(certainty=0.9, served=0.1), DEFAULTS, None)
    assert (verdict.flag_reasons, verdict.stage_in_doubt) == (("served_share",), "call")


def test_agreeing_samples_clear_unsure_wording():
    assert reasons(assessed(predictive=1.5)) == ("sta_p",)
    assert reasons(assessed(predictive=1.5, semantic=0.0)) == ()


def test_a_threshold_that_was_set_always_speaks():
    answer = assessed(0.673, 0.25, 0.693)
    assert reasons(answer, tool_entropy=0.5) == ("tool_entropy", "sta_s")
    assert reasons(answer, sta_s=2) == ()
    assert reasons(assessed(0.673, 0.25), sta_p=2) == ()


@pytest.mark.parametrize("off", ["off", "OFF", False])
def test_a_threshold_can_be_switched_off(off):
    assert reasons(assessed(0.9), tool_entropy=off) == ()
    assert reasons(assessed(0.9, semantic=0.0), sta_s=off) == ("tool_entropy",)


@pytest.mark.parametrize(
    "settings",
    [
        {"thresholds": {"sta_s": True}},
        {"thresholds": {"served_share": 1.5}},
        {"target_error_rate": 0.05, "target_flag_rate": 0.1},
    ],
)
def test_settings_that_make_no_sense_are_refused(settings):
    with pytest.raises(ValidationError):
        FlagSettings(**settings)


def test_nothing_measured_is_neither_flagged_nor_cleared():
    blind = Assessment(scores=Scores(tool_entropy=0.0), informative=False)
    verdict = decide_flag(blind, DEFAULTS, Fitted((MODEL,)))
    assert (verdict.flagged, verdict.p_correct) == (None, None)
    assert near_decision(blind, DEFAULTS, None) == 1


def test_a_later_stage_is_named_when_it_is_clearly_more_doubtful():
    assert decide_flag(assessed(0.65, semantic=1.6), DEFAULTS, None).stage_in_doubt == "answer"
    assert decide_flag(assessed(0.0, semantic=0.0), DEFAULTS, None).stage_in_doubt is None


def test_p_correct_matches_a_hand_worked_case():
    verdict = decide_flag(assessed(0.75), DEFAULTS, Fitted((MODEL,)))
    margin = 1.96 * math.sqrt(0.05)
    low, high = (1 / (1 + math.exp(-1 + shift)) for shift in (margin, -margin))
    assert verdict.p_correct == pytest.approx(0.7311, abs=1e-4)
    assert verdict.p_correct_interval == pytest.approx((low, high), abs=1e-4)


def test_a_score_made_by_another_method_is_not_given_the_probability():
    other = Assessment(scores=Scores(tool_entropy=0.75), methods={"tool_entropy": "other"})
    assert decide_flag(other, DEFAULTS, Fitted((MODEL,))).p_correct is None


def test_a_learned_threshold_holds_only_for_the_target_that_it_was_made_for():
    fitted = gated(-3.0, target_error_rate=0.05)
    answer = assessed(0.3)
    assert decide_flag(answer, FlagSettings(target_error_rate=0.05), fitted).flag_reasons == (
        "risk",
    )
    assert decide_flag(answer, FlagSettings(target_error_rate=0.1), fitted).flagged is False
    assert decide_flag(answer, DEFAULTS, fitted).flagged is False


def test_resampling_is_worth_most_where_it_can_change_the_flag():
    def near(answer):
        return near_decision(answer, DEFAULTS, None)

    assert near(assessed(0.9, 0.1)) == 0
    assert near(assessed(0.1, 1.5)) == 1
    assert near(assessed(0.0, 0.01)) < near(assessed(0.5, 0.01)) <= 1
    flag, fitted = FlagSettings(target_flag_rate=0.1), gated(-2.0, target_flag_rate=0.1)
    assert near_decision(assessed(0.5), flag, fitted) == 1
    assert near_decision(assessed(1.7), flag, fitted) < 0.05


@pytest.mark.slow
def test_judging_does_not_wait_for_scipy_to_load():
    code = "import sys, sidecar.calibration; print({'scipy', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def signalled(log_odds, flags=(), **scores):
    base = assessed(**scores) if scores else Assessment(scores=Scores(), informative=False)
    parts = {"failed_calls": max(log_odds + 2, 0)}
    margin = FLAG_LOG_ODDS + log_odds
    return replace(base, signal_log_odds=margin, signal_parts=parts, signal_flags=flags)


def test_free_signals_alone_flag_or_clear_an_answer_and_name_its_stage():
    verdict = decide_flag(signalled(1.0, ("failed_calls",)), DEFAULTS, None)
    assert (verdict.flag_reasons, verdict.stage_in_doubt) == (("failed_calls",), "tool")
    assert decide_flag(signalled(-1.0), DEFAULTS, None).flagged is False
    assert near_decision(signalled(-1.0), DEFAULTS, None) == 1
    assert near_decision(signalled(1.0, ("failed_calls",)), DEFAULTS, None) == 0


def test_doubt_rises_with_either_kind_of_evidence_and_flagged_answers_come_first():
    rising = [
        signalled(-3.0),
        signalled(-1.0),
        signalled(-1.0, tool=0.3),
        signalled(-0.1, tool=0.59),
        signalled(-3.0, tool=0.61),
        signalled(1.0, ("failed_calls",)),
        signalled(1.0, ("failed_calls",), tool=1.0),
    ]
    doubts = [decide_flag(each, DEFAULTS, None).doubt for each in rising]
    assert doubts == sorted(set(doubts))
    assert 0 < doubts[0] < doubts[3] < 0.5 < doubts[4] < doubts[-1] < 1


def test_signals_at_their_usual_values_do_not_blur_the_order_of_the_scores():
    calm = [
        replace(signalled(level, tool=tool), signal_parts={})
        for level, tool in ((-0.4, 0.01), (-5, 0.02))
    ]
    assert decide_flag(calm[0], DEFAULTS, None).doubt < decide_flag(calm[1], DEFAULTS, None).doubt


def test_every_reply_has_a_doubt_even_when_nothing_was_measured():
    blind = Assessment(scores=Scores(), informative=False)
    assert 0 < decide_flag(blind, DEFAULTS, None, Turn(id="a", service="s")).doubt < 0.5
    assert (
        decide_flag(blind, DEFAULTS, None, Turn(id="a", service="s", replied=False)).doubt is None
    )


def test_doubt_is_the_complement_of_p_correct():
    verdict = decide_flag(assessed(0.75), DEFAULTS, Fitted((MODEL,)))
    assert verdict.doubt == 1 - verdict.p_correct


def test_a_signal_with_a_threshold_flags_by_that_alone():
    parts = {"failed_calls": 2.0, "unsupported_values": 0.5}
    answer = replace(
        signalled(1.0, tuple(parts)), signal_parts=parts, signals={"failed_calls": 2, "mine": 0.2}
    )
    assert reasons(answer, failed_calls=1) == ("failed_calls",)
    assert reasons(answer, failed_calls=2) == reasons(answer, failed_calls="off") == ()
    assert reasons(answer, unsupported_values="off") == ("failed_calls",)
    assert reasons(answer, failed_calls="off", mine={"below": 0.3}) == ("mine",)
    assert reasons(answer, failed_calls="off", mine={"above": 0.3}) == ()


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [
        ({"failed_call": 1}, "did you mean flag.thresholds.failed_calls"),
        ({"policy": 0.3}, "policy = {above = NUMBER}"),
        ({"tool_confidence": {"below": 0.5}}, "takes no threshold"),
    ],
)
def test_a_threshold_that_could_never_apply_is_refused(thresholds, message):
    with pytest.raises(SettingsError, match=message):
        check_thresholds(FlagSettings(thresholds=thresholds).thresholds)


def test_every_free_signal_takes_a_threshold_and_survives_a_dump_of_the_settings():
    flag = FlagSettings(thresholds=dict.fromkeys(FREE_SIGNALS, "1") | {"mine": {"below": -1}})
    check_thresholds(flag.thresholds)
    assert FlagSettings(**flag.model_dump()).thresholds.signals == flag.thresholds.signals
    assert flag.thresholds.chosen == (*FREE_SIGNALS, "mine")
