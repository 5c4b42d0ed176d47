"""The overview's ranking, the problems page and choosing a threshold, read from their HTML."""

import html
import re
import tomllib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.calibration.threshold_choices import threshold_choices
from sidecar.store import overview
from tests.support.databases import on_sqlite
from tests.support.doubt import classified, label, store, sure
from tests.support.pages import plain
from tests.support.refunds import refund
from tests.support.rollouts import release, store_trends
from tests.support.running import client_of


def page(api, path, status=200):
    reply = api.get(path, headers={"Accept": "text/html"})
    assert reply.status_code == status, reply.text
    return reply.text


def text(api, path, status=200):
    return plain(page(api, path, status))


def ranking(api, path="/"):
    return re.findall(r'>([^<]+)</a> <span class="chip \w*">\W*([^<]+)<', page(api, path))


@on_sqlite
@pytest.mark.slow
def test_services_are_ranked_by_trouble_now_and_a_silent_one_is_named(api, context):
    release(context, "1", 50, hours=(40, 20), wrong=0.7, service="mended")
    release(context, "2", 50, hours=(20, 0), wrong=0.04, service="mended")
    release(context, "1", 70, hours=(40, 0), wrong=0.3, service="busy")
    release(context, "1", 30, hours=(40, 30), service="stopped")
    release(context, "1", 40, hours=(40, 20), service="broken")
    release(context, "2", 40, hours=(20, 0), failing=0.7, service="broken")
    assert ranking(api) == [
        ("broken", "Worse"),
        ("stopped", "Silent"),
        ("busy", "No clear change"),
        ("mended", "Better"),
    ]
    shown = text(api, "/")
    assert "when release 2 began" in shown
    assert "It fell silent: its last answer was 1 day ago." in shown
    assert re.search(r"The error rate fell from \d+% to [2-6]%", shown)


@pytest.mark.slow
@on_sqlite
def test_a_small_change_is_tied_to_a_release_that_began_a_little_off(api, context):
    release(context, "1", 100, hours=(60, 24))
    release(context, "1", 12, hours=(24, 20), failing=0.5)
    release(context, "2", 60, hours=(20, 0), failing=0.3)
    assert "when release 2 began" in text(api, "/")


@pytest.mark.slow
@on_sqlite
def test_a_canary_that_shares_its_hours_with_the_old_release_is_noticed(api, context):
    release(context, "1", 120, hours=(10, 0))
    release(context, "2", 20, hours=(9.9, 0), failing=0.9)
    assert "with release 2, against 1." in text(api, "/")


@pytest.mark.slow
@on_sqlite
def test_a_pause_that_the_service_has_every_night_is_no_silence(api, context):
    for day in (2, 1, 0):
        release(context, str(day), 10, hours=(24 * day + 18, 24 * day + 10), tags={})
    assert ranking(api) == [("shop", "Too early to say")]


@pytest.mark.slow
def test_a_quiet_service_is_counted_whole_beside_a_sampled_one(api, context, monkeypatch):
    monkeypatch.setattr(overview, "_LEAST_SAMPLE", 8)
    monkeypatch.setattr(overview, "_LEAST_OF_EACH", 4)
    store(context, *(sure(f"a{n}") for n in range(320)), *(refund(f"r{n}") for n in range(3)))
    shown = text(api, "/")
    assert re.search(r"shop [^%]* Flagged 100% Answers 3 ", shown)
    estimate = re.search(r"clinic .*? Answers about (\d+)", shown)[1]
    assert "estimated from a random sample" in shown
    assert int(estimate) == pytest.approx(320, rel=0.4)


@pytest.mark.slow
@on_sqlite
def test_the_stored_trend_is_used_while_it_is_current(context, monkeypatch):
    ids = release(context, "1", 10, hours=(2, 0))
    store_trends(context)
    api, assessed = client_of(context), []
    monkeypatch.setattr("sidecar.review.trends.keeping.assess", lambda *a: assessed.append(a[1]))
    page(api, "/")
    assert assessed == []
    label(context, {ids[0]: True})
    page(api, "/")
    assert assessed == ["shop"]


@pytest.mark.slow
@on_sqlite
def test_a_large_services_trend_says_when_it_is_behind(api, context, clock, monkeypatch):
    monkeypatch.setattr("sidecar.review.trends.keeping._QUICK_TO_ASSESS", 5)
    release(context, "1", 10, hours=(2, 0))
    store_trends(context)
    clock.advance(minutes=5)
    release(context, "2", 1, hours=(0, 0))
    assert "Its trend was worked out 5 minutes ago." in text(api, "/")
    clock.advance(minutes=11)
    assert "was worked out" not in text(api, "/")


@pytest.mark.slow
@on_sqlite
def test_the_flagged_link_keeps_the_period(api, context):
    release(context, "1", 3, hours=(30, 29), failing=1)
    release(context, "2", 2, hours=(0.5, 0), failing=1)
    for period, count in (("1h", 2), ("7d", 5)):
        link = re.search(r'Flagged</dt><dd>\s*<a href="([^"]+)"', page(api, f"/?period={period}"))[
            1
        ]
        assert page(api, html.unescape(link)).count('href="/answers/shop-') == count


@pytest.mark.slow
def test_problems_are_grouped_by_finding_tool_and_kind_with_their_trend(api, context):
    release(context, "1", 30, hours=(40, 30))
    ids = release(context, "2", 20, hours=(9, 0), failing=1)
    plain = {"service": "shop", "question": "Opening hours?", "answer": "All day."}
    store(context, *(plain | {"id": f"p{n}"} for n in range(20)))
    label(context, {ids[0]: True, ids[1]: False, "p0": False})
    shown = text(api, "/problems")
    assert "20 of 40 answers since" in shown
    assert "Ignored failure ▲ Rising 95% of such answers" in shown
    assert "It is in 50% of all answers, against 0% in the period before" in shown
    assert "Your refund of $40 was sent. 19 1 labelled wrong" in shown
    assert "By tool refund ▲ Rising" in shown
    assert "“order”, “refund”" in shown
    assert "opening" not in shown


@pytest.mark.slow
@on_sqlite
def test_an_unknown_name_in_the_address_shows_no_other_data(api, context):
    store(context, sure("a"))
    for path in ("/", "/problems", "/compare", "/calibration", "/queue", "/answers"):
        assert "did you mean clinic?" in text(api, f"{path}?service=clinik", 404)
    assert "did you mean tool_entropy?" in text(api, "/calibration?score=tool_entropi", 404)
    assert "has sta_s" in text(api, "/calibration?score=sta_s", 404)
    assert "no model 'large'" in text(api, "/calibration?service=clinic&model=large", 404)


@on_sqlite
def test_an_empty_export_says_so(api):
    assert "Nothing to export" in text(api, "/v1/export?format=csv", 404)
    for_a_program = api.get("/v1/export")
    assert (for_a_program.status_code, for_a_program.text) == (200, "")
    assert "no labelled answer" in for_a_program.headers["Sidecar-Notice"]


@on_sqlite
@pytest.mark.slow
def test_the_pasted_lines_flag_what_the_page_said_in_that_service_alone(make_context):
    context, odd = make_context(), 'eu "clinic".2'
    tops = np.linspace(0.8, 0.99, 50).tolist()
    records = [classified(f"a{n}", top, service=odd) for n, top in enumerate(tops)]
    store(context, *records)
    path = "/calibration?score=tool_entropy&rate=0.2"
    shown = text(client_of(context), path)
    assert "It flags above 0.6, the default." in shown
    assert re.search(r"20% [\d.]+ 10 \(20%\) needs labels", shown)
    lines = html.unescape(re.search('id="lines">([^<]*)', page(client_of(context), path))[1])

    api = client_of(make_context(**tomllib.loads(lines)))
    for service, count in ((odd, 10), ("clinic", 0)):
        scored = (api.post("/v1/score", json=each | {"service": service}) for each in records)
        assert sum(each.json()["flagged"] for each in scored) == count
    assert "as you set it" in text(api, path)


@pytest.mark.slow
@on_sqlite
def test_with_a_class_each_figure_is_its_own_or_says_that_it_is_not(api, context):
    for name, wrong in (("oak", 15), ("elm", 3)):
        store(context, *(classified(f"{name}{n}", 0.6 + n / 100, name) for n in range(30)))
        label(context, {f"{name}{n}": n >= wrong for n in range(30)})
    shown = text(api, "/calibration?score=tool_entropy&class=oak")
    assert "Labels 30 15 correct, 15 incorrect, of “oak” Estimated error rate 50%" in shown
    assert re.search(r"50% [\d.]+ 15 \(50%\) 100% 100%", shown)
    for title in ("not flagged,", "Which scores predict errors", "What the labels have taught"):
        assert f"{title} of all classes" in shown


@pytest.mark.slow
@settings(max_examples=50)
@given(st.lists(st.floats(-1e6, 1e6) | st.sampled_from([0.0, 1.0]), min_size=1), st.booleans())
def test_a_threshold_flags_as_many_as_it_says_and_no_more_than_its_rate(values, low):
    values, sign = np.array(values), -1 if low else 1
    for choice in threshold_choices(values, np.ones(len(values)), None, sign):
        flagged = values < choice.threshold if low else values > choice.threshold
        assert 0 < flagged.sum() == choice.answers <= choice.review_rate * len(values) + 1e-6
