import json

import httpx
import msgspec
import numpy as np
import pytest

from sidecar.privacy.retention import Retention
from sidecar.review.calibrator import Calibrator
from sidecar.store import snapshots
from sidecar.store.tables import answers as table
from tests.support.labelled import calibrated_answers, classified, label, send
from tests.support.running import all_rows, client_of
from tests.support.waiting import eventually

GROUP = ("clinic", "small")


def refit(context):
    """A new calibrator refits every group once, as after a restart."""
    assert Calibrator(context).step()
    context.calibrations.refresh()


def score(context, top, **fields):
    return client_of(context).post("/v1/score", json=classified("probe", top, **fields)).json()


def threshold(context):
    return client_of(context).get("/v1/report").json()["groups"][0]["threshold"]


@pytest.mark.slow
def test_labels_give_new_answers_a_probability_on_every_replica(api, context, make_context):
    send(api, calibrated_answers(600))
    refit(context)
    other = make_context()
    other.calibrations.refresh()
    sure, unsure = score(other, 0.99), score(other, 0.6)
    assert sure == score(context, 0.99) | {"time": sure["time"]}
    assert sure["p_correct"] > 0.95
    assert unsure["p_correct_interval"][0] < unsure["p_correct"] < unsure["p_correct_interval"][1]
    assert unsure["p_correct"] == pytest.approx(0.6, abs=0.12)
    assert score(other, 0.6, service="shop")["p_correct"] is None


@pytest.mark.slow
def test_only_correct_labels_give_no_probability(api, context):
    send(api, [(classified(f"a{n}", 0.9), True) for n in range(50)])
    refit(context)
    answer = score(context, 0.9)
    assert answer["p_correct"] is None
    assert "has 50 and 0" in answer["unavailable"]["p_correct"]


def test_a_refit_follows_a_label_at_once_and_traffic_after_a_while(api, context, clock):
    calibrator = Calibrator(context)
    assert not calibrator.step()
    send(api, [(classified("a", 0.9), None)])
    eventually(calibrator.step)
    label(api, {"a": False})
    eventually(calibrator.step)
    send(api, [(classified("b", 0.9), None)])
    assert not calibrator.step()
    clock.advance(seconds=31)
    eventually(calibrator.step)
    with context.database.read() as connection:
        [snapshot], full = snapshots.summaries(connection), snapshots.report_of(connection, GROUP)
    assert full.report.scores[0].histogram
    assert full.report.without_curves() == snapshot.report
    assert (snapshot.report.answers, snapshot.report.n_incorrect) == (2, 1)
    clock.advance(days=31)
    eventually(calibrator.step)
    with context.database.read() as connection:
        assert snapshots.summaries(connection) == []


@pytest.mark.slow
def test_new_labels_jump_the_queue_of_groups_without_starving_it(api, context):
    send(api, [(classified(f"a{n}", 0.9, model=f"m{n}"), None) for n in range(5)])
    calibrator = Calibrator(context)

    def fitted_after(correct):
        label(api, {"a4": correct})
        eventually(calibrator.step)
        with context.database.read() as connection:
            return {model for _, model in snapshots.stamps(connection)}

    assert fitted_after(True) == {"m4"}
    assert len(fitted_after(False)) == 2


@pytest.mark.slow
def test_a_target_takes_over_once_it_is_certified_and_survives_a_restart(make_context):
    settings = {"flag": {"target_error_rate": 0.1, "thresholds": {"tool_entropy": 0.01}}}
    context, answers = make_context(**settings), calibrated_answers(1100)
    send(client_of(context), answers[:100])
    refit(context)
    assert (threshold(context)["state"], threshold(context)["labels_needed"]) == ("waiting", 25)
    assert score(context, 0.97)["flag_reasons"] == ["tool_entropy"]

    send(client_of(context), answers[100:])
    assert "worker role" in threshold(context)["reason"]
    refit(context)
    restarted = make_context(**settings)
    restarted.calibrations.refresh()
    assert threshold(restarted)["state"] == "certified"
    assert score(restarted, 0.97)["flagged"] is False
    assert score(restarted, 0.5)["flag_reasons"] == ["risk"]


@pytest.mark.slow
def test_a_flag_rate_target_needs_no_labels(make_context):
    context = make_context(flag={"target_flag_rate": 0.05})
    send(client_of(context), [(record, None) for record, _ in calibrated_answers(500)])
    refit(context)
    assert 0.02 < threshold(context)["flag_rate"] < 0.05
    assert (score(context, 0.65)["flagged"], score(context, 0.5)["flagged"]) == (False, True)


@pytest.mark.slow
def test_a_refit_that_changes_nothing_writes_only_a_heartbeat(api, context, clock):
    send(api, calibrated_answers(80))
    refit(context)
    before = all_rows(context)
    clock.advance(minutes=5)
    refit(context)
    assert all_rows(context) == before
    clock.advance(hours=1)
    refit(context)
    assert all_rows(context) != before


def test_a_refit_that_lost_a_race_is_dropped(api, context):
    send(api, [(classified("a", 0.9), True)])
    refit(context)
    label(api, {"a": False})
    Calibrator(context).refit(GROUP, replacing=None)
    with context.database.read() as connection:
        assert snapshots.summaries(connection)[0].report.n_correct == 1


def test_a_group_that_cannot_be_refitted_does_not_hold_up_the_others(api, context):
    other = classified("b", 0.9, service="shop", model="tiny")
    send(api, [(classified("a", 0.9), True), (other, True)])
    with context.database.transaction() as connection:
        connection.execute(table.update().where(table.c.id == "a").values(methods="{"))
    calibrator = Calibrator(context)
    with pytest.raises(msgspec.DecodeError):
        eventually(lambda: calibrator.step() and False, timeout=5)
    calibrator.step()
    with context.database.read() as connection:
        assert [each.report.model for each in snapshots.summaries(connection)] == ["tiny"]


def test_a_running_service_learns_by_itself(serve):
    with httpx.Client(base_url=serve().url) as api:
        send(api, calibrated_answers(200))
        probe = classified("probe", 0.99)
        assert eventually(lambda: api.post("/v1/score", json=probe).json()["p_correct"]) > 0.9


def misjudged_answers(count, **fields):
    """The classifier's doubt says nothing here. The team's own signal and one word do."""
    random = np.random.default_rng(0)
    answers = []
    for n, (record, _) in enumerate(calibrated_answers(count, **fields)):
        right = bool(random.random() < 0.75)
        record["signals"] = {"policy": float(random.normal(900 if right else 500, 150))}
        record["answer"] += " perhaps" if n % 2 and not right else ""
        answers.append((record, right))
    return answers


@pytest.mark.slow
def test_feedback_changes_the_flags_by_default_and_a_new_model_inherits_that(api, context):
    def flags(**fields):
        probes = ((0.99, 300), (0.55, 1000))
        return [
            score(context, top, signals={"policy": x}, **fields)["flag_reasons"]
            for top, x in probes
        ]

    send(api, misjudged_answers(200))
    assert flags() == [[], ["tool_entropy"]]
    refit(context)
    assert flags() == flags(model="large") == [["risk"], []]
    assert threshold(context)["state"] == "learned"

    send(api, [(classified("first", 0.9, model="large", signals={"policy": 800}), None)])
    assert Calibrator(context).refit(("clinic", "large"), None)
    context.calibrations.refresh()
    assert flags(model="large") == [["risk"], []]
    [group] = api.get("/v1/report?model=large").json()["groups"]
    assert group["probability"]["borrowed_labels"] == 200
    assert api.get("/calibration?service=clinic&model=large").status_code == 200
    page = api.get("/calibration?service=clinic&model=small&score=policy").text
    assert "lower is more doubtful" in page
    assert "The learned risk flags" in page


@pytest.mark.slow
def test_an_own_signal_alone_gives_a_probability_once_it_is_learned(api, context):
    def bare(name, signals):
        return classified(name, 0.9, question="", answer="", tools=[], signals=signals)

    send(api, [(bare(r["id"], r["signals"]), right) for r, right in misjudged_answers(80)])
    refit(context)
    low, high = (api.post("/v1/score", json=bare("p", {"policy": x})).json() for x in (300, 1000))
    assert low["p_correct"] < 0.3 < 0.8 < high["p_correct"]


@pytest.mark.slow
def test_the_weights_of_words_go_when_their_text_does(api, context, clock, make_context):
    send(api, misjudged_answers(80))
    refit(context)
    assert context.calibrations.fitted(*GROUP).model.vocabulary
    brief = make_context(privacy={"keep_text": "1h"})
    clock.advance(hours=2)
    retention = Retention(brief)
    while retention.step():
        pass
    refit(context)
    assert context.calibrations.fitted(*GROUP).model.vocabulary is None


@pytest.mark.slow
def test_a_certificate_of_the_first_release_still_decides_and_survives_a_refit(make_context, clock):
    context = make_context(flag={"target_error_rate": 0.1})
    send(client_of(context), calibrated_answers(20))
    refit(context)
    model = {
        "features": ["tool_entropy/sum"],
        "centres": [0.3],
        "spreads": [0.25],
        "coefficients": [-2, 1, 0],
        "covariance": [[0.04, 0, 0], [0, 0.01, 0], [0, 0, 0]],
    }
    goal, now = [0.1, None, 0.95], clock().timestamp()
    gate = {"ranking": {"models": [model], "scales": {}}, "cut": -2.0, "goal": goal}
    fitted = {"models": [model], "gate": gate, "uncalibrated": None}
    progress = {"goal": goal, "period_start": now, "looks": 2, "gate": gate, "certified_at": now}
    with context.database.transaction() as connection:
        stored = {"fitted": json.dumps(fitted), "progress": json.dumps(progress), "version": 9}
        connection.execute(snapshots.snapshots.update().values(stored))
    context.calibrations.refresh()
    assert score(context, 0.85)["p_correct"] == pytest.approx(0.819, abs=0.001)
    for _ in range(2):
        assert [score(context, top)["flag_reasons"] for top in (0.85, 0.95)] == [["risk"], []]
        assert threshold(context)["state"] == "certified"
        refit(context)
