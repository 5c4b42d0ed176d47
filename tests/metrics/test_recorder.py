import math
from datetime import UTC, datetime
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.domain.changes import Changes
from sidecar.domain.findings import StoredFinding
from sidecar.domain.record import Record
from sidecar.domain.scores import MEASURES, Scores
from sidecar.metrics import Metrics
from sidecar.metrics.limits import OVERFLOW
from sidecar.signals.registry import FINDING_KINDS, SIGNALS
from tests.support.doubt import doubtful, label, store, sure
from tests.support.refunds import refund
from tests.support.scrapes import Scrape, scrape

SCORER = Scorer(Settings())
EVERY_SCORE = {"token_logprobs": [-0.2], "samples": ["yes", "no"], "votes": ["classify", "search"]}


def scored(record):
    return SCORER.score_record(msgspec.convert(record, Record), datetime.now(UTC))


def recorded(answers, **caps):
    metrics = Metrics(Settings(metrics=caps))
    flagged = [each for each in answers if each.verdict.flagged]
    metrics.record(Changes(new=answers, settled=answers, flagged=flagged))
    return Scrape(metrics.registry)


def test_answers_flags_and_labels_are_counted_once(context):
    for _ in range(2):
        store(context, doubtful("a1"), doubtful("a2"), sure("a3"))
        label(context, {"a1": False, "a3": True, "unknown": True})
    seen = scrape(context)
    assert seen.value("answers_total", service="clinic", model="small") == 3
    assert seen.value("settled_total", coverage="covered") == 3
    assert seen.value("flagged_total") == 2
    assert seen.value("flag_reasons_total", reason="tool_entropy") == 2
    assert seen.by("stage", "flag_stages_total") == {"call": 0, "tool": 2, "answer": 0, "user": 0}
    assert seen.by("label", "labels_total") == {"correct": 1, "incorrect": 1, "withdrawn": 0}
    results = {"applied": 2, "pending": 1, "rejected": 0, "expired": 0}
    assert seen.by("result", "feedback_total") == results


@pytest.mark.slow
def test_replicas_add_up(make_context):
    first, second = make_context(), make_context()
    store(first, doubtful("a1"), sure("a2"))
    store(second, doubtful("a1"), doubtful("a3"))
    for name, total in (("answers_total", 3), ("flagged_total", 2), ("entropy_nats_count", 3)):
        assert scrape(first).value(name) + scrape(second).value(name) == total


def test_histograms_hold_each_score_and_each_tool():
    seen = recorded([scored(doubtful("a1", **EVERY_SCORE)), scored(sure("a2"))])
    coin, certain = (-p * math.log(p) - (1 - p) * math.log(1 - p) for p in (0.55, 0.99))
    assert seen.by("score", "entropy_nats_sum") == pytest.approx(
        {
            "tool_entropy": coin + certain,
            "predictive_entropy": 0.2,
            "semantic_entropy": math.log(2),
            "sta_p": coin + 0.2,
            "sta_s": coin + math.log(2),
        }
    )
    assert seen.by("score", "certainty_ratio_sum") == {
        "ensemble_certainty": 0.5,
        "served_share": 0.5,
    }
    buckets = seen.by("le", "tool_entropy_nats_bucket", service="clinic", tool="classify")
    assert [buckets[edge] for edge in ("0.05", "0.1", "0.6", "0.8")] == [0, 1, 1, 2]


def test_known_label_values_start_at_zero():
    fresh = recorded([])
    assert fresh.value("jobs_total", outcome="shed") == 0
    assert fresh.value("dead_letters_total", topic="otlp_spans") == 0
    assert fresh.value("notifications_total", channel="webhook", outcome="summarised") == 0
    seen = recorded([scored(sure("a1"))])
    assert seen.value("flagged_total") == 0
    reasons = {*SIGNALS, "risk"} - {"tool_confidence"}
    assert seen.by("reason", "flag_reasons_total") == dict.fromkeys(reasons, 0)
    assert seen.by("code", "findings_total") == dict.fromkeys(FINDING_KINDS, 0)


def with_findings(answer, *findings):
    return replace(answer, assessment=replace(answer.assessment, findings=findings))


def test_an_answer_counts_once_for_each_code_of_its_own_turn():
    answer = with_findings(
        scored(sure("a1")),
        StoredFinding("twice", 1),
        StoredFinding("twice", 3),
        StoredFinding("earlier", 1, turns_ago=1),
        StoredFinding("reaction", None, turns_ago=-1),
    )
    counted = recorded([answer]).by("code", "findings_total")
    assert {code: count for code, count in counted.items() if count} == {"twice": 1, "reaction": 1}


def test_an_agent_with_no_logprobs_has_findings_and_doubt_and_no_made_up_entropy(api, context):
    for _ in range(2):
        store(context, refund("a1"), refund("a2", failed=False))
    shown = [api.get(f"/v1/answers/{name}").json() for name in ("a1", "a2")]
    seen = scrape(context)
    assert shown[0]["findings"]
    for finding in shown[0]["findings"]:
        assert seen.value("findings_total", service="shop", code=finding["code"]) == 1
    assert seen.value("doubt_ratio_count") == 2
    assert seen.value("doubt_ratio_sum") == pytest.approx(sum(each["doubt"] for each in shown))
    assert seen.value("flag_reasons_total", reason=shown[0]["flag_reasons"][0]) == 1
    for name in ("entropy_nats_count", "certainty_ratio_count"):
        assert set(seen.by("score", name)) <= set(MEASURES)


def test_an_objection_is_counted_once_for_the_answer_that_had_settled(context, clock):
    first = refund("a1", failed=False, session_id="s")
    store(context, first)
    clock.advance(seconds=5)
    objection = {"role": "user", "content": "No, that's wrong."}
    messages = [*first["messages"], objection, {"role": "assistant", "content": "Let me look."}]
    for _ in range(2):
        store(context, first | {"id": "a2", "messages": messages}, first)
    seen = scrape(context)
    assert seen.value("findings_total", code="user_objected") == 1
    assert seen.value("doubt_ratio_count") == seen.value("settled_total") == 2


@pytest.mark.slow
def test_past_the_room_for_zeros_a_finding_is_still_counted_under_its_own_service():
    clean = [scored(sure(f"a{n}", service=f"s{n % 200}", model=f"m{n // 200}")) for n in range(200)]
    seen = recorded([*clean, with_findings(clean[-1], StoredFinding("late", 0))])
    assert seen.by("service", "findings_total", code="late") == {"s199": 1}


@pytest.mark.slow
def test_an_exemplar_leads_to_its_answer(api, context):
    for answer_id in ("a1", "a/b ?é", "x" * 119, "x" * 120, "é" * 200, 'a"\\\n'):
        store(context, doubtful(answer_id, trace_id="ab" * 16))
        exemplars = [each.exemplar.labels for each in scrape(context).samples if each.exemplar]
        assert len(exemplars) == 4
        for labels in exemplars:
            found = api.get(f"/v1/answers/{quote(labels['answer_id'], safe='')}").json()
            assert found["id"] == answer_id
            assert labels.get("trace_id") == (None if len(answer_id) == 119 else "ab" * 16)


def test_values_past_a_labels_cap_share_the_overflow_value():
    answers = [scored(sure(f"a{n}", service=f"app{n % 5}")) for n in range(10)]
    seen = recorded(answers, max_label_values=2)
    assert seen.by("service", "answers_total") == {"app0": 2, "app1": 2, OVERFLOW: 6}
    assert seen.by("model", "answers_total") == {"small": 10}
    assert seen.value("overflows_total") > 0


def varied(number, service, model, tool):
    record = doubtful(f"a{number}", service=f"s{service}", model=f"m{model}", **EVERY_SCORE)
    record["tools"][0]["name"] = f"classify{tool}"
    codes = sorted(FINDING_KINDS)
    return with_findings(scored(record), StoredFinding(codes[number % len(codes)], 0))


@settings(max_examples=5)
@given(st.integers(1, 60))
@pytest.mark.slow
def test_the_caps_hold_and_no_count_is_lost(spread):
    answers = [varied(n, n % spread, n % 7, n % (spread + 3)) for n in range(150)]
    seen = recorded(answers, max_series=1500, max_label_values=20)
    assert len(seen.samples) <= 1500
    for name in ("service", "model", "tool"):
        assert len({s.labels[name] for s in seen.samples if name in s.labels} - {OVERFLOW}) <= 20
    for name in ("answers_total", "settled_total", "flagged_total", "tool_entropy_nats_count"):
        assert seen.value(name) == 150
    assert seen.value("findings_total") == seen.value("doubt_ratio_count") == 150
    assert seen.value("entropy_nats_count", score="sta_s") == 150


@pytest.mark.slow
def test_by_default_a_flood_of_names_stays_under_the_cap_with_room_for_calibration():
    seen = recorded([varied(n, n % 700, n % 211, n) for n in range(1500)])
    room = Metrics(Settings()).limits.series_for("calibration")
    assert 10_000 < len(seen.samples) <= 19_000 - room
    assert len(seen.by("service", "answers_total")) == 201


def test_a_score_that_is_not_finite_does_not_spoil_its_histogram():
    good = scored(sure("a1"))
    bad = replace(good, assessment=replace(good.assessment, scores=Scores(tool_entropy=math.nan)))
    assert recorded([good, bad]).value("entropy_nats_sum") == good.assessment.scores.tool_entropy


def test_recording_never_raises(caplog):
    metrics = Metrics(Settings())
    for _ in range(3):
        metrics.record(Changes(new=[None]))
    assert caplog.text.count("were not counted") == 1


def test_a_lag_that_is_no_longer_measured_disappears():
    now = [0.0]
    metrics = Metrics(Settings(), clock=lambda: now[0])
    assert Scrape(metrics.registry).value("consumer_lag_messages") is None
    metrics.set_lag({"otlp_spans": 7})
    assert Scrape(metrics.registry).value("consumer_lag_messages", topic="otlp_spans") == 7
    now[0] = 61
    assert Scrape(metrics.registry).value("consumer_lag_messages") is None
