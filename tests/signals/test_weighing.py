"""Doubt with no labels: against what is usual for the service, and against similar runs."""

import math
import random

import numpy as np
import pytest
from msgspec.structs import replace

from sidecar.domain.findings import StoredFinding
from sidecar.domain.past_run import Neighbour
from sidecar.domain.scores import Assessment, Scores
from sidecar.signals import UNKNOWN_SERVICE, Run, usual_of
from sidecar.signals.measuring import with_reaction, with_signals
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.weighing import FLAGGED_SHARE, MIN_SPREAD, PRIOR_RUNS, weigh
from tests.support.conversations import answer_to, call, reply, run_of, user


def finding(code, turns_ago=0):
    return [StoredFinding(code, 0, turns_ago=turns_ago)]


def test_a_signal_is_standardised_as_numpy_would():
    counts = np.random.default_rng(0).poisson(1.5, 200)
    logs = np.log2(1 + counts)
    mean = np.append(logs, np.zeros(PRIOR_RUNS)).mean()
    variance = np.append(logs - mean, np.zeros(PRIOR_RUNS)).__pow__(2).mean()
    slope = FREE_SIGNALS["failed_calls"].weight / math.sqrt(variance + MIN_SPREAD["count"] ** 2)
    usual = usual_of([{"failed_calls": int(each)} for each in counts])
    assert usual.scales["failed_calls"] == pytest.approx((mean, slope))


def test_what_a_service_does_all_the_time_does_not_flag():
    habitual = usual_of([{"unsupported_values": 1}] * 200)
    rare = usual_of([{"unsupported_values": int(n % 10 == 0)} for n in range(200)])
    run = {"unsupported_values": 1}, finding("unsupported_value")
    assert weigh(*run, habitual).flags == ()
    assert weigh(*run, rare).flags == weigh(*run, UNKNOWN_SERVICE).flags == ("unsupported_values",)


def test_a_decisive_finding_flags_even_when_every_run_has_it():
    outage = usual_of([{"false_success": 1}] * 500)
    assert weigh({"false_success": 1}, finding("ignored_failure"), outage).flags
    assert not weigh({"false_success": 1}, finding("ignored_failure", turns_ago=2), outage).flags


def test_notes_raise_the_doubt_and_never_flag():
    odds = [
        weigh({"failed_calls": n}, finding("mended_failure"), UNKNOWN_SERVICE).log_odds
        for n in (0, 1, 5, 50)
    ]
    assert odds == sorted(set(odds))
    assert odds[-1] < 0


def test_a_noisy_service_has_only_its_worst_runs_flagged():
    draw = random.Random(0).expovariate
    runs = [{"unsupported_claims": draw(0.1)} for _ in range(1500)]
    usual = usual_of(runs[:500])
    flags = [bool(weigh(run, finding("unsupported_claim"), usual).flags) for run in runs[500:]]
    assert np.mean(flags) == pytest.approx(FLAGGED_SHARE, abs=0.04)


def test_with_nothing_measured_there_are_no_odds():
    assert weigh({"a_teams_own": 3}, (), UNKNOWN_SERVICE).log_odds is None


def cancelling(*tools):
    steps = [call(tool, {"kind": "order"}, "ok") for tool in tools]
    return run_of(user("Please cancel my order."), *steps, reply("Ok."))


def test_a_call_that_similar_requests_made_is_missed():
    past = [Neighbour(0.8, cancelling("get_order", "cancel_order").sketch)] * 5
    values = []
    for tools in (("get_order", "cancel_order"), ("get_order",), ()):
        run = cancelling(*tools)
        run.neighbours = past
        measured = FREE_SIGNALS["missing_calls"].measure(run)
        assert {each.tool for each in measured.findings} == {"get_order", "cancel_order"} - {*tools}
        values.append(measured.value)
    # Two tools that all agree on, and a half for what was not seen.
    assert values == pytest.approx([0, 1 / 2.5, 2 / 2.5])


@pytest.mark.parametrize("similarities", [[], [0.9], [0.1] * 9])
def test_without_similar_requests_there_is_no_comparison(similarities):
    run = cancelling()
    run.neighbours = [Neighbour(each, cancelling("cancel_order").sketch) for each in similarities]
    assert FREE_SIGNALS["missing_calls"].measure(run).value is None


@pytest.mark.parametrize(("reason", "quotes"), [("late", []), ("broken", ["broken"])])
def test_an_argument_on_which_similar_requests_agree(reason, quotes):
    def refunding(order, why):
        made = call("refund", {"order": order, "reason": why}, "ok")
        return run_of(user("It never came. Money back, please."), made, reply("Ok."))

    run = refunding(9, reason)
    run.neighbours = [Neighbour(0.8, refunding(order, "late").sketch) for order in range(4)]
    assert [
        each.quote for each in FREE_SIGNALS["call_disagreement"].measure(run).findings
    ] == quotes


def test_an_objection_never_lowers_the_doubt_though_failures_have_become_usual():
    pieces = user("Refund order 7."), call("refund", {}, "Error: down"), reply("I sent $40.")
    before = answer_to(*pieces)
    run = run_of(*pieces)
    run = Run(replace(run.turn, next_message="No, that is wrong."), run.readings)
    first = with_signals(Assessment(scores=Scores()), run_of(*pieces), UNKNOWN_SERVICE)
    after = with_reaction(first, run, usual_of([first.signals] * 200))
    assert before.flagged
    assert after.signal_log_odds >= first.signal_log_odds
    assert "user_objected" in {each.code for each in after.findings}
