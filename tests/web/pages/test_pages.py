"""What each page says, read from its HTML."""

import html
import random
import re
from datetime import timedelta
from pathlib import Path

import pytest
from pydantic import ValidationError

from sidecar.config.review import ReviewSettings
from sidecar.domain.errors import UnavailableError
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.review.calibrator import Calibrator
from sidecar.store import answers
from sidecar.web.pages import calibration_routes, links
from tests.support.doubt import classified, doubtful, label, store, sure
from tests.support.running import client_of

SETTINGS_SYNTAX = re.compile(
    r"\[\[?(?:review|privacy|resample|backends|flag)\]|(?:OTEL|SIDECAR)_|sidecar\.sdk"
)
PAGES = ("/", "/queue", "/answers", "/calibration")

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def text_of(api, path, status=200):
    reply = api.get(path, headers={"Accept": "text/html"})
    assert (reply.status_code, reply.headers["Content-Type"]) == (
        status,
        "text/html; charset=utf-8",
    )
    assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", reply.text)).split())


def add(context, turn):
    with context.transaction() as tx:
        answers.add(tx.connection, [tx.scorer.score(turn, Evidence(), tx.now)])


def label_some(context, count):
    rng = random.Random(1)
    tops = {f"a{number}": rng.uniform(0.5, 1) for number in range(count)}
    store(context, *(classified(key, top) for key, top in tops.items()))
    labels = {key: rng.random() < top**3 for key, top in tops.items()}
    label(context, labels)
    return labels


def test_with_no_answers_each_page_says_what_comes_next(api):
    assert "OTLP_TRACES_ENDPOINT=http://127.0.0.1/v1/traces " in text_of(api, "/")
    assert "No answers yet" in text_of(api, "/queue")
    assert "No answers yet" in text_of(api, "/answers")
    assert "Nothing to calibrate yet" in text_of(api, "/calibration")


@on_sqlite
def test_an_answer_with_nothing_measured_shows_reasons_and_no_zeros(api, context):
    add(context, Turn(id="a", service="default", gaps={"answer": "content capture is off"}))
    page = text_of(api, "/answers/a")
    assert "Its doubt could not be measured" in page
    assert "The app did not record the text." in page
    assert "Content capture is off." in page
    assert "Flagged Unknown" in text_of(api, "/")
    assert "Record the text of replies" in text_of(api, "/")
    assert "Not calibrated yet" in text_of(api, "/calibration?service=default")


@on_sqlite
def test_the_answer_page_tells_each_stage_in_plain_words(api, context):
    tools = [{"name": "classify", "result": {"probabilities": {"oak": 0.55, "elm": 0.45}}}]
    drawn = {"samples": ["Oak.", "oak", "Elm."], "votes": ["search", "search", "classify"]}
    store(context, {"id": "a", "question": "Which?", "answer": "Oak.", "tools": tools} | drawn)
    page = text_of(api, "/answers/a")
    assert "2 of 3 votes went to “search”. The app chose “classify”, which had fewer." in page
    assert "“classify” gave 55% to “oak” and 45% to “elm”." in page
    assert "3 samples had 2 meanings" in page
    assert "Oak. as served 2 of 3 oak Elm. 1 of 3" in page


@on_sqlite
@pytest.mark.slow
def test_the_answers_of_every_tracing_library_are_shown(api):
    captures = Path(__file__).parents[2] / "fixtures" / "traces"
    for file in sorted(captures.glob("*/[cr]*/traces*.pb")):  # Classifiers and retrievals.
        headers = {"Content-Type": "application/x-protobuf"}
        api.post("/v1/traces", content=file.read_bytes(), headers=headers)
    found = api.get("/v1/answers?limit=1000").json()["answers"]
    assert len(found) > 20
    for answer in found:
        page = text_of(api, links.answer(answer["id"])).replace(" ", "")
        assert re.sub(r"\W", "", answer["answer"] or "") in re.sub(r"\W", "", page)
        assert not SETTINGS_SYNTAX.findall(page)
    for path in PAGES:
        text_of(api, path)


@pytest.mark.parametrize("time", ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"])
def test_an_absurd_time_breaks_no_page(api, context, time):
    store(context, doubtful("a", time=time))
    for path in PAGES:
        text_of(api, path)


@on_sqlite
def test_the_trace_link_quotes_what_it_fills_in(make_context):
    context = make_context(
        review={"trace_url": 'http://127.0.0.1/t?q={"id":"{trace_id}"}&{end_ms}'}
    )
    store(context, sure("a", trace_id="x&y/#", time="2026-01-01T00:00:00Z"))
    link = re.search('id="trace" href="([^"]*)"', client_of(context).get("/answers/a").text)[1]
    assert html.unescape(link) == 'http://127.0.0.1/t?q={"id":"x%26y%2F%23"}&1767229200000'


@pytest.mark.parametrize(
    "template",
    ["javascript:{trace_id}", "http://{trace_id}/", "http://v/trace", "http://v/{trace_id}{spn}"],
)
def test_a_trace_url_that_cannot_work_is_refused(template):
    with pytest.raises(ValidationError, match="trace_id"):
        ReviewSettings(trace_url=template)


@pytest.mark.slow
def test_the_overview_counts_its_period_and_shows_the_error_rate(api, context, clock):
    labels = label_some(context, 50)
    store(context, doubtful("old", service="shop", time=clock() - timedelta(days=3)))
    store(context, {"question": "Hello?", "answer": "Hello.", "time": clock() + timedelta(days=1)})
    Calibrator(context).refit(("clinic", "small"), None)
    flagged = len(api.get("/v1/answers?flagged=true&service=clinic").json()["answers"])
    page = text_of(api, "/")
    assert "Answers 51 " in page
    assert f"Flagged {flagged / 51:.0%} {flagged} of 51 measured" in page
    assert f"Wrong now {1 - sum(labels.values()) / 50:.0%} (" in page
    assert "Doubt 100% " in page
    assert "The tool was unsure: 100% of flags" in page
    assert "Answers 52 " in text_of(api, "/?period=7d")
    assert "No answer is from the last 24 hours" in text_of(api, "/?service=shop")


@pytest.mark.slow
@on_sqlite
def test_the_overview_raises_an_error_rate_over_its_target(make_context):
    context = make_context(flag={"target_error_rate": 0.01})
    label_some(context, 80)
    Calibrator(context).refit(("clinic", "small"), None)
    assert "too many errors pass unflagged" in text_of(client_of(context), "/")


@pytest.mark.slow
@on_sqlite
def test_the_calibration_page_shows_the_figures_of_the_api(api, context):
    label_some(context, 80)
    figures = api.get("/v1/calibration?score=tool_entropy").json()
    page = text_of(api, "/calibration?score=tool_entropy")
    assert f"Tells wrong from right {figures['auroc']:.2f} " in page
    caught = next(
        point["caught"] for point in figures["catch_curve"] if point["review_rate"] == 0.2
    )
    assert f"20% of answers catches {caught:.0%} of the errors" in page
    assert f"Correct ({figures['n_correct']}) Incorrect ({figures['n_incorrect']})" in page
    assert "As foreseen" in text_of(api, "/calibration?score=risk")
    assert "these figures are of all classes" in text_of(api, "/calibration?class=unseen")


def test_a_snapshot_that_lacks_labels_is_refitted_or_says_so(api, context, monkeypatch):
    label_some(context, 20)
    Calibrator(context).refit(("clinic", "small"), None)
    label(context, {"a0": None})
    assert "Labels 19 " in text_of(api, "/calibration")
    monkeypatch.setattr(calibration_routes, "_SLOW_TO_FIT", 20)
    page = text_of(api, "/calibration")
    assert "Labels 20 " in page
    assert "The newest labels are not in these figures" in page


@on_sqlite
def test_a_search_says_how_far_it_looked_and_offers_to_go_on(make_context):
    context = make_context(review={"search_depth": 5})
    api = client_of(context)
    store(context, sure("a", answer="A quagga."), *(sure(f"b{number}") for number in range(9)))
    path = "/answers?q=Quagga&service=&flagged=&since=&audit="
    assert "Nothing matches in the newest 5 answers searched" in text_of(api, path)
    onwards = html.unescape(re.search('rel="next" href="([^"]*)"', api.get(path).text)[1])
    assert "A quagga." in text_of(api, onwards)


def test_results_have_a_count_and_dates_and_lead_into_their_own_queue(api, context):
    store(context, *(doubtful(f"a{n}", time=f"2026-03-01T10:{n:02}:00Z") for n in range(53)))
    store(context, doubtful("other", service="shop"))
    path = "/answers?service=clinic&label=none&q=which"
    dates = "The 50 on this page are from 1 Mar 2026, 10:03 UTC to 1 Mar 2026, 10:52 UTC."
    assert f"53 answers . {dates}" in text_of(api, path)
    assert "clinic · 1 Mar 2026, 10:52 UTC" in text_of(api, path)
    row = html.unescape(re.search(r'href="(/answers/a52[^"]*)"', api.get(path).text)[1])
    assert 'id="queue" data-href="/queue?q=which&amp;service=clinic"' in api.get(row).text
    assert "Nothing of this search waits" in text_of(api, "/queue?finding=loop&since=2026-03-01")


def test_mistakes_and_outages_get_a_page_that_names_the_cause(api, context, monkeypatch):
    assert "No answer has the id 'a/\ufffd'" in text_of(api, "/answers/a%2F%00", 404)
    assert "There is no page at this address" in text_of(api, "/nothing", 404)
    assert "period" in text_of(api, "/?period=year", 400)
    assert "cursor" in text_of(api, "/answers?cursor=x", 400)
    assert "No answer matches" in text_of(api, "/answers?q=%00&tool=%00")
    assert api.get("/v1/nothing", headers={"Accept": "text/html"}).json() == {"detail": "Not Found"}
    for action in ("label", "undo", "hold", "skip", "unskip"):
        assert api.post(f"/queue/{action}", json=[]).status_code == 400

    def refuse():
        raise UnavailableError("the database is unavailable: it is restarting")

    monkeypatch.setattr(context.database, "read", refuse)
    for path in PAGES:
        assert "it is restarting" in text_of(api, path, 503)
