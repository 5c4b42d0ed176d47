from datetime import timedelta

import pytest

from sidecar.answers import reports
from tests.support.labelled import (
    TABLE5,
    calibrated_answers,
    classified,
    label,
    paper_answers,
    send,
    voted,
)
from tests.support.running import client_of


def calibration(api, **params):
    reply = api.get("/v1/calibration", params=params)
    assert reply.status_code == 200, reply.text
    return reply.json()


def counts(api, **params):
    figures = calibration(api, **params)
    return figures["n_correct"], figures["n_incorrect"]


def test_a_question_about_all_groups_reads_those_with_feedback_and_says_so(api, monkeypatch):
    monkeypatch.setattr(reports, "MAX_GROUPS", 2)
    send(api, [(classified(f"a{n}", 0.9, model=f"m{n}"), n > 1 or None) for n in range(4)])
    figures = calibration(api, score="tool_entropy")
    assert figures["n_correct"] == 2
    assert "only the 2 of 4 groups" in figures["warnings"][-1]


@pytest.mark.slow
def test_the_papers_answers_give_its_figures_also_after_a_restart(api, make_context):
    send(api, paper_answers())
    expected = TABLE5["expected"]
    for client in (api, client_of(make_context(roles=("api",)))):
        for row in expected["tails"]:
            figures = calibration(client, score="ensemble_certainty", at=row["at"])
            assert (figures["n_correct"], figures["n_incorrect"]) == (166, 13)
            assert figures["ks_statistic"] == pytest.approx(expected["ks_statistic"], rel=1e-12)
            assert figures["ks_pvalue"] == pytest.approx(expected["ks_pvalue"], rel=1e-9)
            assert figures["tails"] | {"at": row["at"]} == pytest.approx(row, abs=1e-5)
    rate = {name: round(figures["error_rate"][name], 2) for name in ("estimate", "low", "high")}
    assert rate == {"estimate": 0.07, "low": 0.04, "high": 0.12}
    assert round(figures["auroc"], 1) == 0.9
    assert figures["warnings"] == []


def test_a_value_on_the_boundary_counts_as_at_or_below(api):
    send(api, [(voted("a", 10), True), (voted("b", 10), False)])
    tails = calibration(api, score="ensemble_certainty", at=10 / 15)["tails"]
    assert tails == {"correct_below": 1, "incorrect_above": 0}


@pytest.mark.parametrize("score", [None, "sta_s", "risk", "tool_entropy"])
def test_no_labels_is_uncalibrated(api, score):
    params = {"score": score, "at": 0.5} if score else {}
    for answers in ([], [(classified("a", 0.9), None)]):
        send(api, answers)
        figures = calibration(api, **params)
        assert (figures["auroc"], figures["error_rate"]["estimate"]) == (None, None)
        assert "uncalibrated" in figures["unavailable"]["auroc"]
        assert "uncalibrated" in figures["error_rate"]["reason"]
        assert ("tails" in figures) == bool(score)
        assert api.get("/v1/report").status_code == 200


def test_only_correct_labels_give_a_wide_interval_and_no_certainty(api):
    send(api, [(classified(f"a{n}", 0.9), True) for n in range(8)])
    figures = calibration(api, score="tool_entropy", at=1)
    assert figures["error_rate"]["high"] == pytest.approx(1 - 0.025 ** (1 / 8))
    assert figures["tails"] == {"correct_below": 1, "incorrect_above": None}
    assert "incorrect" in figures["unavailable"]["ks_statistic"]
    [group] = api.get("/v1/report").json()["groups"]
    assert "uncalibrated" in group["probability"]["reason"]


def test_a_label_counts_once_and_at_once_on_every_replica(api, make_context):
    other = client_of(make_context())
    send(api, [(classified("a", 0.9), True)])
    label(api, {"a": True})
    assert counts(other) == (1, 0)
    label(api, {"a": False})
    assert counts(other) == (0, 1)
    label(api, {"a": None})
    assert counts(other) == (0, 0)


@pytest.mark.slow
def test_a_cached_window_still_reflects_a_label_at_once(api, make_context):
    answers = [(record, None) for record, _ in calibrated_answers(2000)]
    send(api, answers)
    assert counts(api) == (0, 0)
    other = client_of(make_context())
    label(other, {"a1": True, "a2": False})
    assert counts(api) == (1, 1)
    assert calibration(api) == calibration(other)


@pytest.mark.slow
def test_a_new_model_inherits_no_labels(api):
    send(api, [*calibrated_answers(40), (classified("new", 0.9, model="large"), None)])
    assert counts(api, model="large") == (0, 0)
    assert sum(counts(api, service="clinic", model="small")) == 40
    assert any("mix services or models" in warning for warning in calibration(api)["warnings"])


def test_old_answers_leave_the_window(api, clock):
    send(api, [(classified("old", 0.9), True)])
    clock.advance(days=31)
    send(api, [(classified("new", 0.9), False)])
    assert counts(api) == (0, 1)


def test_a_class_falls_back_to_its_group_until_it_has_enough_labels(api):
    send(api, calibrated_answers(35) + calibrated_answers(5, prefix="b", label="virginica"))
    own, borrowed, tool = (
        calibration(api, **{"class": name}) for name in ("setosa", "virginica", "classify")
    )
    assert (own["class"], own["fallback"]) == ("setosa", None)
    assert own["n_correct"] + own["n_incorrect"] == 35
    assert borrowed["class"] is None
    assert "5 of the 30 labels" in borrowed["fallback"]
    assert borrowed["n_correct"] + borrowed["n_incorrect"] == 40
    assert (tool["class"], tool["n_correct"]) == ("classify", borrowed["n_correct"])


def test_unlike_methods_are_never_pooled(api):
    samples = [{"text": "setosa", "token_logprobs": [-2.0]}] * 3
    served = [(classified(f"a{n}", 0.9, token_logprobs=[-0.1]), True) for n in range(2)]
    sampled = classified("b", 0.9, token_logprobs=[-0.3], samples=samples)
    send(api, [*served, (sampled, False)])
    free = calibration(api, score="predictive_entropy")
    assert (free["method"], free["other_methods"]) == ("served", ["samples"])
    assert free["mean"] == pytest.approx(0.1)
    assert counts(api, score="predictive_entropy", method="samples") == (0, 1)


def test_labelling_only_flagged_answers_gives_bounds_and_a_warning(api):
    doubtful = [(classified(f"a{n}", 0.55), n % 2 == 0) for n in range(20)]
    send(api, doubtful + [(classified(f"b{n}", 0.99), None) for n in range(80)])
    figures = calibration(api)
    assert figures["error_rate"]["estimate"] is None
    assert figures["error_rate"]["low"] < 0.1 < 0.9 < figures["error_rate"]["high"]
    assert "no labels on unflagged answers" in figures["warnings"][0]
    label(api, {f"b{n}": True for n in range(4)})
    assert calibration(api)["error_rate"]["estimate"] == pytest.approx(0.1)


@pytest.mark.slow
def test_risk_needs_no_worker(api):
    send(api, calibrated_answers(300))
    figures = calibration(api, score="risk")
    assert figures["auroc"] > 0.7
    assert sum(point["share"] for point in figures["reliability"]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "params", "cause"),
    [
        ("/v1/calibration", {"score": "sta"}, "sta_s"),
        ("/v1/calibration", {"at": "nan"}, "at"),
        ("/v1/report", {"compare": "small"}, "two different models"),
        ("/v1/report", {"compare": ["small", "large"]}, "small"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(api, path, params, cause):
    reply = api.get(path, params=params)
    assert reply.is_client_error
    assert cause in reply.text


def test_two_models_are_compared_by_the_true_labels_share_of_the_votes(api):
    for model, agreeing in (("base", 6), ("tuned", 12)):
        send(api, [(voted(f"{model}{n}", agreeing, model=model), None) for n in range(20)])
        label(api, {f"{model}{n}": True for n in range(19)}, true_label="Orders")
    label(api, {"base19": False}, true_label="route0")
    report = api.get("/v1/report", params={"compare": ["base", "tuned"]}).json()
    shares = {group["model"]: group["true_label_share"]["estimate"] for group in report["groups"]}
    assert shares == pytest.approx({"base": (19 * 6 + 1) / 300, "tuned": 0.8})
    [comparison] = report["comparisons"]
    assert comparison["error_rate_difference"]["estimate"] == pytest.approx(-0.05)
    assert comparison["true_label_share_difference"]["low"] > 0


@pytest.mark.slow
def test_the_doubt_and_any_signal_can_be_asked_for(api):
    answers = [
        (classified(f"a{n}", 0.6 + n / 100, signals={"judge/fit": 1e200 * n}), n >= 10)
        for n in range(30)
    ]
    send(api, answers)
    assert calibration(api, score="doubt")["auroc"] == 1
    own = calibration(api, score="judge/fit")
    assert (own["score"], own["direction"], own["auroc"]) == ("judge/fit", "low", 1)
    assert calibration(api, score="failed_calls")["auroc"] == 0.5
    assert api.get("/calibration", params={"score": "judge/fit"}).status_code == 200
    refused = api.get("/v1/calibration", params={"score": "judge/fits"})
    assert refused.status_code == 400
    assert "did you mean judge/fit?" in refused.text


def test_the_window_goes_by_an_answer_s_own_time(api, clock):
    ages = {"old": 40, "recent": 20}
    times = {name: (clock() - timedelta(days=days)).isoformat() for name, days in ages.items()}
    send(api, [(classified(name, 0.9, time=time), name == "old") for name, time in times.items()])
    assert counts(api, score="tool_entropy") == (0, 1)


@pytest.mark.slow
def test_a_history_sent_newest_first_shows_its_drift(api, clock):
    times = [(clock() - timedelta(hours=n)).isoformat() for n in range(240)]
    tops = [0.6 if n < 60 else 0.99 for n in range(240)]
    send(api, [(classified(f"a{n}", tops[n], time=times[n]), None) for n in range(240)])
    [group] = api.get("/v1/report").json()["groups"]
    assert "tool_entropy" in {each["score"] for each in group["drift"]["scores"] if each["drifted"]}
