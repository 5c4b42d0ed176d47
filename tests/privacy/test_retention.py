import random
from pathlib import Path

import pytest
from sqlalchemy import func, select

from sidecar.config.load import settings_from
from sidecar.config.settings import Settings
from sidecar.domain.errors import SettingsError
from sidecar.privacy import expiring_text
from sidecar.privacy.retention import Retention
from sidecar.store.tables import answer_texts
from tests.support import labelled
from tests.support.canary import PLACES, Person, deliver, places, retain, trace_in
from tests.support.captures import CAPTURES
from tests.support.model_server import HttpError
from tests.support.otlp import Trace, as_protobuf, asks, text
from tests.support.records import iris_record
from tests.support.replayable import replayable_record
from tests.support.running import client_of, total
from tests.support.sending import send, send_bodies, stored, sweep

on_one_database = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

NUMBERS = ("id", "scores", "methods", "flagged", "label", "token_logprobs", "predicted_class")


def numbers(api):
    return [{name: answer[name] for name in NUMBERS} for answer in stored(api)]


@pytest.mark.slow
def test_text_goes_first_then_scores_then_labels(open_site):
    site = open_site(keep_text="2d")
    person = Person(site, "ada").plant()
    context, api = site.context, site.api
    site.post("/v1/feedback", {"answer_id": "never", "correct": True, "comment": person.canary})
    site.run_worker()
    sweep(context, minutes=1)
    before = numbers(api)

    retain(context, hours=23)
    assert site.places(person.canary) == PLACES

    retain(context, hours=24)
    assert site.places(person.canary) == PLACES - {"paraphrases.variants"}

    retain(context, hours=2)
    assert site.places(person.canary) == set()
    assert numbers(api) == before
    for answer in stored(api):
        assert (answer["text"], answer["question"]) == ("removed", None)
        assert "removed for its age" in api.get(f"/answers/{answer['id']}").raise_for_status().text
        assert "keep_text" in api.post(f"/v1/answers/{answer['id']}/resample").json()["detail"]
    for page in ("/queue", "/answers"):
        api.get(page).raise_for_status()

    retain(context, days=89)
    assert numbers(api) == [answer for answer in before if answer["label"] is not None]
    assert site.places(*person.records[1:]) == set()

    retain(context, days=275)
    assert site.places(*person.ids, *(answer["id"] for answer in before)) == set()
    assert total(context, "sidecar_removed_total", what="answers") == len(before) == 5


def test_an_answer_whose_text_expires_before_its_job_ends_settles_without_it(open_site):
    site = open_site(keep_text="1m")
    site.post("/v1/answers", replayable_record(question="canary?"))

    retain(site.context, minutes=2)
    site.run_worker()

    answer = site.get("a1")
    assert (answer["status"], site.server.requests, site.places("canary")) == ("scored", [], set())
    assert "keep_text" in answer["unavailable"]["semantic_entropy"]


@pytest.mark.slow
def test_the_calibration_report_is_the_same_without_text_and_unlabelled_answers(make_context):
    context = make_context(privacy={"keep_text": "1d", "keep_scores": "2d"})
    api = client_of(context)
    pairs = [
        (record | {"votes": ["Go to the canary desk"] * (2 + n % 3) + ["Stay here"]}, right)
        for n, (record, right) in enumerate(labelled.calibrated_answers(120))
    ]
    labelled.send(api, [(record, None) for record, _ in pairs])
    chosen = [a["id"] for a in stored(api) if a["flagged"] or a["audit"] or a["id"][-1] in "05"]
    truth = {record["id"]: right for record, right in pairs}
    labelled.label(api, {key: truth[key] for key in chosen}, true_label="go to the canary desk")

    def report():
        found = client_of(make_context()).get("/v1/calibration?service=clinic&score=tool_entropy")
        window = context.reports.window(("clinic", "small")).traffic
        kept = {name: found.json()[name] for name in ("n_correct", "auroc", "error_rate")}
        return kept, len(window), sorted(window.true_share[window.labelled])

    before = report()
    assert before[0]["auroc"]
    assert min(before[2]) > 0.6

    retain(context, days=3)

    assert (len(stored(api)), places(context, "canary")) == (len(chosen), set())
    after = report()
    assert after[0].pop("error_rate") == pytest.approx(before[0].pop("error_rate"))
    assert after == before


@on_one_database
def test_one_transaction_takes_one_batch(context, api, monkeypatch):
    monkeypatch.setattr(expiring_text, "AT_ONCE", 2)
    api.post("/v1/answers", json=[iris_record(f"a{n}") for n in range(5)])
    context.clock.advance(days=31)
    retention, steps = Retention(context), []

    for _ in range(4):
        busy = retention.step()
        with context.database.read() as connection:
            steps.append((busy, connection.scalar(select(func.count(answer_texts.c.question)))))

    assert steps == [(True, 3), (True, 1), (False, 0), (False, 0)]


@pytest.mark.parametrize(
    ("database_url", "days"), [("sqlite", 31), ("postgres", 91)], indirect=["database_url"]
)
def test_expired_text_does_not_come_back_with_its_trace(context, api, days):
    trace = trace_in("s-1", context, "canary?")
    trace.root()
    record = iris_record(question="canary?", time=context.clock().isoformat())
    context.clock.advance(seconds=1)
    deliver(context, as_protobuf(trace.spans), record)
    retain(context, days=days)

    deliver(context, as_protobuf(trace.spans), record)

    assert [answer["text"] for answer in stored(api)] == ["removed"] * 2
    assert places(context, "canary") == set()


@pytest.mark.slow
def test_the_no_text_mode_keeps_text_only_until_an_answer_settles(open_site):
    site = open_site(store_text=False)
    person = Person(site, "ada").plant()
    retain(site.context, seconds=1)
    waiting = [answer["id"] for answer in stored(site.api) if answer["text"] == "whole"]
    assert waiting == [person.records[-1]]

    sweep(site.context, seconds=11)
    site.run_worker()
    retain(site.context, seconds=1)

    assert site.places(person.canary) == set()
    found = stored(site.api)
    assert [answer["text"] for answer in found] == ["removed"] * 5
    [traced] = [answer for answer in found if answer["trace_id"] == person.answered.id]
    assert traced["scores"]["ensemble_certainty"] is not None
    assert sum(answer["label"] is False for answer in found) == 3


@pytest.mark.slow
@on_one_database
def test_switching_the_no_text_mode_on_removes_what_was_stored_before(open_site):
    before = open_site()
    person = Person(before, "ada").plant()
    before.post("/v1/feedback", {"answer_id": "never", "correct": True, "comment": person.canary})
    site = open_site(store_text=False)

    sweep(site.context, seconds=11)
    site.run_worker()
    retain(site.context, seconds=1)
    assert site.places(person.canary) == {"feedback.comment"}  # Of the label that has no answer.

    retain(site.context, minutes=15)
    assert site.places(person.canary) == set()


@pytest.mark.slow
@on_one_database
def test_errors_that_quote_text_lose_their_quotes(open_site):
    site = open_site(store_text=False)

    def refuse(_body):
        raise HttpError(400, "cannot take 'canary'")

    site.server.before = refuse
    site.post("/v1/answers", replayable_record())
    failed = Trace()
    failed.chat([text("user", "Hello")], None)["status"]["message"] = "bad input: canary"
    failed.root()
    send(site.api, failed.spans)
    site.run_worker()
    sweep(site.context, hours=1)
    sweep(site.context, hours=1)
    retain(site.context, seconds=1)

    assert len(stored(site.api)) == 2
    assert "answered 400" in site.get("a1")["unavailable"]["semantic_entropy"]
    assert site.places("canary") == set()


@pytest.mark.slow
@on_one_database
def test_real_libraries_traces_are_scored_and_leave_no_text(make_context):
    context = make_context(privacy={"store_text": False})
    api = client_of(context)
    captures = [each for each in CAPTURES if each.name.endswith("/classifier")]
    expected = [answer for capture in captures for answer in capture.expected]
    texts = {answer[key][:25] for answer in expected for key in ("question", "answer")}
    for capture in captures:
        send_bodies(api, capture.bodies)
    assert "staged_spans.texts" in places(context, *texts)

    for _ in range(2):  # A trace with no root span is scored after one wait, and settles after two.
        sweep(context, seconds=11)
    retain(context, seconds=1)

    assert places(context, *texts) == set()
    assert {a["trace_id"] for a in stored(api)} == {answer["trace_id"] for answer in expected}
    with_tools = [answer for answer in stored(api) if answer["tools"]]
    assert with_tools
    assert all(answer["scores"]["tool_entropy"] for answer in with_tools)


@on_one_database
@pytest.mark.parametrize("kept", [True, False])
def test_class_names_outlive_the_text_unless_that_is_turned_off(make_context, kept):
    context = make_context(privacy={"store_text": False, "keep_class_names": kept})
    record = iris_record(votes=["versicolor", "versicolor", "virginica"])

    answer = client_of(context).post("/v1/answers", json=record).json()

    assert list(answer["tools"][0]["distribution"].values()) == [0.6, 0.4]
    assert bool(places(context, "versicolor", "virginica")) == kept


@pytest.mark.parametrize(
    ("privacy", "named"),
    [
        ({"keep_text": "91d"}, "longer than keep_scores"),
        ({"keep_labelled": "1d"}, "at least as long"),
        ({"redact": ["e-mail"]}, "not one of email"),
        ({"redact_patterns": {"id": "("}}, "not a regular expression"),
        ({"redact_patterns": {"id": "a*"}}, "matches the empty text"),
    ],
)
def test_settings_that_cannot_work_are_refused(privacy, named):
    with pytest.raises(ValueError, match=named):
        Settings(privacy=privacy)


@pytest.mark.parametrize("days", [90, 90.0, "90"])
@pytest.mark.parametrize(
    ("section", "key"),
    [("privacy", "keep_scores"), ("privacy", "keep_text"), ("calibration", "window")],
)
def test_a_period_without_a_unit_is_refused(section, key, days):
    with pytest.raises(SettingsError, match=f"{key}.*give a unit"):
        settings_from({section: {key: days}})


@on_one_database
def test_expired_text_leaves_sqlites_main_file(context, api, database_url):
    file = Path(database_url.removeprefix("sqlite:///"))
    api.post("/v1/answers", json=iris_record(question="canary?")).raise_for_status()
    context.database.empty_log()
    assert b"canary" in file.read_bytes()

    retain(context, days=31)

    assert b"canary" not in file.read_bytes()


def on_disk(tmp_path):
    return b"".join(path.read_bytes() for path in tmp_path.glob("sidecar.db*"))


@on_one_database
@pytest.mark.slow
def test_expired_text_is_in_none_of_sqlites_files(context, api, tmp_path):
    """Rows of many sizes, some of them changed again, so that pages are split and joined."""
    sizes = random.Random(1)
    for word in ("canary", "kept"):
        records = [
            iris_record(f"{n}-{sizes.random()}", question=f"{word} {n} " * sizes.randint(1, 300))
            for n in range(250)
        ]
        api.post("/v1/answers", json=records).raise_for_status()
        api.post("/v1/feedback", json=[{"id": r["id"], "correct": True} for r in records[::3]])
        context.clock.advance(days=16)
    assert b"canary" in on_disk(tmp_path)

    retain(context)

    assert b"canary" not in on_disk(tmp_path)
    assert b"kept 7" in on_disk(tmp_path)


def unfinished(context):
    trace = Trace(start=int(context.clock().timestamp() * 1e9))
    trace.chat([text("user", "canary?")], asks(("c1", "lookup", {"q": "canary"})))
    return trace


@pytest.mark.parametrize(("keep", "swept_after"), [(1, None), (1, 0.5), (20, 16), (20, 21)])
def test_an_unfinished_trace_keeps_its_text_no_longer_than_any_other(
    make_context, tmp_path, keep, swept_after
):
    context = make_context(privacy={"keep_text": f"{keep}m"})
    api = client_of(context)
    send(api, unfinished(context).spans)
    if swept_after:
        sweep(context, minutes=swept_after)
    assert places(context, "canary")

    retain(context, minutes=max(keep - (swept_after or 0), 0) + 0.1)

    assert places(context, "canary") == set()
    assert b"canary" not in on_disk(tmp_path)
    assert [(each["status"], each["text"]) for each in stored(api)] == [("incomplete", "removed")]


@on_one_database
def test_a_trace_that_never_goes_quiet_loses_its_first_text_in_time(make_context):
    context = make_context(privacy={"keep_text": "30m"})
    api, trace = client_of(context), unfinished(context)
    send(api, trace.spans)

    for number in range(3):
        assert places(context, "canary")
        sweep(context, minutes=10.1)
        send(api, [trace.tool("wait", {"n": number}, "Not yet.")])
        retain(context)

    assert places(context, "canary") == set()
