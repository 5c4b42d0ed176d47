"""`GET /v1/compare`, `sidecar compare`, and the gauges of a new release."""

import json
from datetime import timedelta

import pytest
from typer.testing import CliRunner

from sidecar.cli.main import app
from sidecar.review.trends import comparing
from sidecar.review.trends.keeping import TrendWorker
from sidecar.store import retention, samples
from tests.support.databases import on_sqlite
from tests.support.doubt import label, store
from tests.support.refunds import refund
from tests.support.rollouts import release, store_trends
from tests.support.running import total


def compare(api, status=200, **parameters):
    reply = api.get("/v1/compare", params=parameters)
    assert reply.status_code == status, reply.text
    return reply.json() if status == 200 else reply.json()["detail"]


def two_releases(context):
    release(context, "1", 40, hours=(30, 25), failing=0.05)
    return release(context, "2", 40, hours=(5, 0), failing=0.6)


def test_with_no_labels_a_release_whose_tool_fails_is_worse(api, context):
    two_releases(context)
    found = compare(api)
    assert (found["verdict"], found["basis"]) == ("worse", "signals")
    assert [(found[side]["name"], found[side]["answers"]) for side in "ab"] == [
        ("1", 40),
        ("2", 40),
    ]
    assert 0 < found["difference"]["low"] < found["difference"]["estimate"]
    assert found["error_rate_difference"]["estimate"] is None
    shares = {each["code"]: (each["a"], each["b"]) for each in found["findings"]}
    assert shares["ignored_failure"] == pytest.approx((0.05, 0.6))
    [tool] = found["tools"]
    assert tool["contribution"] == pytest.approx(found["difference"]["estimate"])
    assert compare(api, a="2", b="1")["verdict"] == "better"
    assert compare(api, by="time")["difference"] == found["difference"]


@on_sqlite
def test_enough_labels_decide_against_the_signals_and_say_so(api, context):
    release(context, "1", 40, hours=(9, 5), wrong=0.6)
    release(context, "2", 40, hours=(5, 0), wrong=0.1, failing=0.6)
    found = compare(api)
    assert (found["verdict"], found["basis"]) == ("better", "labels")
    assert found["difference"]["estimate"] == pytest.approx(-0.5)
    assert "By signals alone it would be worse" in found["notes"][0]


@on_sqlite
def test_a_few_labels_that_show_nothing_do_not_open_the_gate(api, context):
    release(context, "1", 40, hours=(9, 5), wrong=0.1)
    release(context, "2", 40, hours=(5, 0), wrong=0.2, failing=0.7)
    assert [compare(api)[key] for key in ("verdict", "basis")] == ["worse", "signals"]


@on_sqlite
def test_one_long_conversation_is_no_evidence(api, context):
    release(context, "1", 20, hours=(9, 5), session_id="first")
    release(context, "2", 20, hours=(5, 0), failing=1, session_id="second")
    found = compare(api)
    assert (found["verdict"], found["b"]["conversations"]) == ("unclear", 1)
    assert "10 conversations" in found["difference"]["reason"]


@on_sqlite
def test_another_mix_of_requests_is_named(api, context):
    for name, topic in (("1", "parcel"), ("2", "invoice")):
        record = {"question": f"Where is my {topic}?", "answer": "On its way."}
        store(context, *(record | {"id": f"{name}{n}", "tags": {"a:b": name}} for n in range(30)))
    found = compare(api, by="a:b")
    assert {each["word"] for each in found["requests"]} == {"parcel", "invoice"}
    assert "got different requests, which may be the cause" in found["notes"][-1]


@on_sqlite
def test_periods_are_days_or_times_and_share_no_answer(api, context):
    days = ["2026-03-01T12:00:00Z", "2026-03-02T12:00:00Z", "2026-03-03T12:00:00Z"]
    store(context, *(refund(day, time=day) for day in days))

    def sizes(**periods):
        found = compare(api, by="time", **periods)
        return found["a"]["answers"], found["b"]["answers"]

    assert sizes(a="2026-03-01", b="2026-03-02/2026-03-03") == (1, 2)
    assert sizes(a="2026-03-01..2026-03-02", b="2026-03-02..2026-03-03") == (1, 2)
    assert sizes(b="2026-03-03T12:00:00Z") == (2, 1)
    assert sizes(a="2026-03-03/", b="/2026-03-01") == (1, 1)
    assert "START/END" in compare(api, 400, by="time", a="last week")
    assert "ends before" in compare(api, 400, by="time", b="2026-03-03/2026-03-01")
    assert "same time" in compare(api, 400, by="time", a="2026-03-01", b="2026-03-01")
    assert "no answer in 2025" in compare(api, 404, by="time", a="2025-01-01", b="2026-03-01")


@on_sqlite
def test_what_cannot_be_compared_is_refused_with_the_choices(api, context):
    assert "no answer has been stored" in compare(api, 404)
    release(context, "1", 2, hours=(2, 1))
    assert "has only 1" in compare(api, 404)
    assert "release '7'" in compare(api, 404, a="1", b="7")
    assert "model, release, time" in compare(api, 404, by="prompt")
    assert "both '1'" in compare(api, 400, a="1", b="1")
    assert "did you mean shop?" in compare(api, 404, service="shops")
    assert "did you mean service?" in compare(api, 400, servce="shop")
    release(context, "1", 1, hours=(2, 1), service="clinic")
    assert "name a service: clinic, shop" in compare(api, 400)


@pytest.mark.slow
def test_a_sample_keeps_the_labels_and_stands_for_all_answers(api, context, monkeypatch):
    monkeypatch.setattr(comparing, "SAMPLE", 8)
    monkeypatch.setattr(samples, "_TOO_MANY_TO_SCAN", 0)
    release(context, "1", 5, hours=(9, 5))
    label(context, dict.fromkeys(release(context, "2", 200, hours=(5, 0))[:5], True))
    found = compare(api)
    assert (found["a"]["answers"], found["a"]["sampled"]) == (5, False)
    assert (found["b"]["labels"], found["b"]["sampled"]) == (5, True)
    assert found["b"]["conversations"] < 25
    assert found["b"]["answers"] == pytest.approx(200, rel=0.5)


@on_sqlite
def test_labelled_answers_that_outlived_their_traffic_do_not_count(api, context, clock):
    release(context, "old", 3, hours=(9, 8), wrong=1, tags={"release": "1"})
    with context.database.transaction() as connection:
        retention.raise_mark(connection, "deleted", clock())
    two_releases(context)
    assert compare(api)["a"]["labels"] == 0


@pytest.mark.slow
def test_the_command_closes_a_gate_only_when_asked(serve):
    service = serve(roles=["api"])
    two_releases(service.context)

    def run(*options):
        return CliRunner().invoke(app, ["compare", "--url", service.url, *options])

    shown = run()
    assert shown.exit_code == 0
    assert "Release 2 is worse than release 1" in shown.output
    assert "ignored_failure" in shown.output
    assert run("--fail-on-worse").exit_code == 3
    assert run("--fail-on-worse", "--a", "2", "--b", "1").exit_code == 0
    assert [run("--max-rise", points).exit_code for points in ("5", "90")] == [3, 0]
    assert json.loads(run("--json", "--fail-on-worse").stdout)["verdict"] == "worse"
    assert "--b is blank" in str(run("--fail-on-worse", "--b", "").exception)


def test_the_gauge_names_a_worse_release_until_it_is_rolled_back(context, clock):
    two_releases(context)
    worker = TrendWorker(context)
    assert (worker.step(), worker.step()) == (True, False)
    assert total(context, "sidecar_release_worse", service="shop", release="2") == 1
    assert total(context, "sidecar_release_difference_low", kind="release", basis="signals") > 0
    clock.advance(hours=2)
    release(context, "1 again", 12, hours=(2, 0), tags={"release": "1"})
    store_trends(context)
    assert total(context, "sidecar_release_worse") == 0
    clock.advance(hours=1)
    release(context, "3", 12, hours=(0.5, 0))
    assert compare_default(context) == ("1", "3")


def compare_default(context):
    found = comparing.compare(context, comparing.ComparisonRequest("shop", "release"))
    return found.a.name, found.b.name


@on_sqlite
def test_many_releases_make_no_more_series_and_an_old_one_makes_none(context, clock):
    for number in range(5):
        release(context, str(number), 10, hours=(5 - number, 4 - number))
    store_trends(context)

    def series():
        families = context.metrics.registry.collect()
        return [s for f in families if f.name.startswith("sidecar_release") for s in f.samples]

    assert len(series()) == 4
    clock.now += timedelta(days=8)
    store_trends(context)
    assert series() == []
