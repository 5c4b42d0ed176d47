import httpx
import msgspec
import pytest

from sidecar.store import snapshots
from sidecar.store.tables import answers as table
from sidecar.workers.calibrator import Calibrator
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


def test_a_flag_rate_target_needs_no_labels(make_context):
    context = make_context(flag={"target_flag_rate": 0.05})
    send(client_of(context), [(record, None) for record, _ in calibrated_answers(500)])
    refit(context)
    assert 0.02 < threshold(context)["flag_rate"] < 0.05
    assert (score(context, 0.65)["flagged"], score(context, 0.5)["flagged"]) == (False, True)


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
