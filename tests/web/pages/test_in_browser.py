"""The pages in a real browser, against a running sidecar."""

import random
import re

import httpx
import pytest
from playwright.sync_api import expect

from sidecar.store import answers
from sidecar.web.pages import links
from tests.support.browser import history_of, labels_in
from tests.support.doubt import classified, doubtful, label, store
from tests.support.marked_up import FIELDS, marked, store_marked_up
from tests.support.receiver import Receiver
from tests.support.waiting import eventually


def tile(page, name):
    return page.locator(".tile", has=page.get_by_text(name, exact=True)).locator(".figure")


@pytest.fixture
def service(serve):
    running = serve()
    store(running.context, *(doubtful(f"a{number}") for number in range(5)))
    return running


def test_from_a_notification_to_twenty_labels_and_a_new_calibration(
    serve, database_url, reviewer, cleanup
):
    hook = cleanup.enter_context(Receiver())
    service = serve(database=database_url, notify={"webhook_url": hook.url})
    httpx.post(f"{service.url}/v1/answers", json=doubtful("first/é ?#%")).raise_for_status()
    link = re.search(r"<(http[^|]+)\|", eventually(lambda: hook.texts)[0])[1]
    tops = {f"a{number}": 0.5 + number / 150 for number in range(25)}
    store(service.context, *(classified(key, top) for key, top in tops.items()))
    onlooker = reviewer(f"{service.url}/calibration").page
    expect(tile(onlooker, "Labels")).to_have_text("0")
    expect(onlooker.get_by_text("Not calibrated yet")).to_be_visible()

    person = reviewer(link)
    expect(person.page.get_by_role("heading", level=1)).to_have_text("The tool was unsure")
    given = {}
    for _ in range(20):
        # The less sure the tool was, the more often the answer is wrong.
        given[person.shown] = correct = tops.get(person.shown, 0.55) > 0.58
        person.press("c" if correct else "x")
    assert next(iter(given)) == "first/é ?#%"
    assert len(given) == 20
    assert labels_in(service) == given
    expect(person.page.locator(".round")).to_have_text("20 of 26 labelled")
    onlooker.reload()
    expect(tile(onlooker, "Labels")).to_have_text("20")
    expect(tile(onlooker, "Tells wrong from right")).to_have_text("1.00")
    expect(onlooker.locator("figure svg[role=img]")).to_have_count(3)

    person.press("u")
    assert person.shown == given.popitem()[0]
    assert labels_in(service) == given
    onlooker.reload()
    expect(tile(onlooker, "Labels")).to_have_text("19")
    assert person.faults == []


def test_a_key_that_outruns_the_next_answer_labels_nothing_and_says_so(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first, held = person.shown, []
    person.page.route("**/queue", lambda route: held.append(route))
    with person.page.expect_request("**/queue"):
        person.page.keyboard.type("cxx")
    expect(person.page.get_by_role("alert")).to_contain_text("did nothing")
    held[0].continue_()
    person.wait()
    assert labels_in(service) == {first: True}
    expect(person.page.get_by_role("alert")).to_contain_text("did nothing")


def test_a_held_key_a_double_click_and_a_copy_label_no_more_than_was_meant(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    person.press("Control+c")
    for _ in range(3):
        person.page.keyboard.down("x")
        person.wait()
    person.page.keyboard.up("x")
    person.page.get_by_role("button", name="Correct C").first.dblclick(delay=150)
    person.wait()
    assert sorted(labels_in(service).values()) == [False, True]


def test_an_undo_typed_straight_after_a_label_undoes_that_label(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    person.page.keyboard.type("xu")
    expect(person.page.get_by_role("status")).to_have_text("Undone.")
    assert [each["correct"] for each in history_of(service, first)] == [False, None]


def test_a_label_that_fails_keeps_its_answer_and_its_comment_on_screen(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    person.press("m", "s", "o", "Enter")
    person.page.route("**/queue/label", lambda route: route.abort(), times=1)
    person.press("x")
    expect(person.page.get_by_role("alert")).to_contain_text("not confirmed")
    assert (person.shown, labels_in(service)) == (first, {})
    person.press("x")
    assert [each["comment"] for each in history_of(service, first)] == ["so"]


def test_notes_go_with_one_label_and_the_name_with_all(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    person.page.keyboard.type("nux team\nmsuch a close call\nlvirginica\n")
    assert person.page.evaluate("scrollY") == 0, "the answer stays in view"
    person.press("x")
    second = person.shown
    person.press("c")
    notes = [
        (each["reviewer"], each["comment"], each["true_label"], each["source"])
        for answer_id in (first, second)
        for each in history_of(service, answer_id)
    ]
    assert notes == [
        ("ux team", "such a close call", "virginica", "review"),
        ("ux team", None, None, "review"),
    ]


def test_skipping_help_and_the_end_of_the_queue(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    person.press("?", "c")
    expect(person.page.get_by_role("dialog")).to_contain_text("Undo your last label")
    person.press("Escape", "s", "u")
    assert (person.shown, labels_in(service)) == (first, {})
    person.press("s", *"cccc")
    expect(person.page.locator("main")).to_contain_text("You skipped 1 answer")
    person.page.get_by_role("button", name="Bring back the skipped").click()
    person.wait()
    assert person.shown == first


def test_resample_shows_why_it_cannot_run_or_its_result(serve, reviewer, cleanup):
    # With no worker nothing calls the backend, and the test ends the job itself.
    backend = {
        "models": ["small"],
        "kind": "openai",
        "base_url": cleanup.enter_context(Receiver()).url,
    }
    able = serve(roles=["api"], backends=[backend])
    # Too old to be resampled unasked.
    old = {"time": "2020-01-01T00:00:00Z", "messages": [{"role": "user", "content": "Which?"}]}
    store(able.context, doubtful("other", model="large"), doubtful("again", **old))
    person = reviewer(f"{able.url}/answers/other")
    person.press("r")
    expect(person.page.get_by_role("status")).to_contain_text("cannot be resampled")

    person.page.goto(f"{able.url}/answers/again")
    expect(person.page.locator("#answer")).to_have_attribute("data-status", "scored")
    person.press("r")
    expect(person.page.locator("#answer")).to_have_attribute("data-status", "resampling")
    with able.context.transaction() as tx:
        [scored] = answers.lock(tx.connection, ["again"])
        answers.save(tx.connection, [tx.scorer.rescore(scored, scored.evidence)])
    expect(person.page.get_by_role("status")).to_have_text("Resampling has ended.")


def test_signing_in_leads_to_the_link_that_was_opened(serve, reviewer):
    service = serve(token="open sesame+&é")
    store(service.context, doubtful("a/1"), doubtful("b"))
    person = reviewer(f"{service.url}/answers/a%2F1?service=clinic")
    person.page.keyboard.type("wrong\n")
    expect(person.page.get_by_role("alert")).to_have_text("That is not the token.")
    person.page.get_by_label("Token").fill("open sesame+&é")
    person.page.keyboard.press("Enter")
    person.page.wait_for_url(f"{service.url}/answers/a%2F1?service=clinic")
    person.press("c")
    assert person.shown == "b"
    assert person.page.evaluate("document.cookie") == ""
    person.page.get_by_role("button", name="Sign out").click()
    person.page.goto(f"{service.url}/queue")
    expect(person.page.get_by_role("heading")).to_have_text("Sign in")


def test_odd_ids_are_opened_and_labelled(service, reviewer):
    odd, person = ["..", "two\r\nlines", "a/../b"], reviewer("about:blank")
    store(service.context, *map(doubtful, odd))
    for answer_id in odd:
        person.page.goto(service.url + links.answer(answer_id))
        person.press("x")
    assert labels_in(service) == dict.fromkeys(odd, False)


def test_markup_stays_text_nothing_leaves_the_origin_and_all_fits_a_phone(serve, reviewer):
    service = serve(review={"trace_url": "http://127.0.0.1/trace/{trace_id}?s={service}"})
    store_marked_up(service.context)
    group, rng = {"service": marked("service"), "model": marked("model")}, random.Random(1)
    store(service.context, *(classified(f"a{n}", rng.uniform(0.5, 1), **group) for n in range(60)))
    label(service.context, {f"a{number}": number % 3 > 0 for number in range(40)})
    answer = links.answer(marked("id"))
    typed = dict.fromkeys(
        ("q", "service", "model", "tool", "finding", "session_id"), marked("typed")
    )
    person = reviewer(service.url, viewport={"width": 380, "height": 760})
    for path in (
        *("/", links.link("/", service=marked("service")), "/queue", "/answers", "/calibration"),
        *(links.link("/answers", **typed), links.link("/calibration", **{"class": marked("c")})),
        *(links.answer(marked("unknown")), answer),
    ):
        person.page.goto(service.url + path)
        person.page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        assert "planted" in person.page.content(), path
        assert person.page.locator(".planted").count() == 0, path
        assert person.page.evaluate("document.documentElement.scrollWidth") <= 380, path
    text = person.page.locator("main").text_content()
    assert [field for field in FIELDS if marked(field) not in text] == []
    assert person.faults == []
    assert [url for url in person.requests if not url.startswith(f"{service.url}/")] == []


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


TEXT_COLOURS = """[...document.querySelectorAll('body *')]
    .filter(e => [...e.childNodes].some(node => node.nodeType === 3 && node.data.trim()))
    .map(e => {
        let behind = e;
        while (getComputedStyle(behind).backgroundColor === 'rgba(0, 0, 0, 0)')
            behind = behind.parentElement;
        return [getComputedStyle(e).color, getComputedStyle(behind).backgroundColor];
    })"""


def test_all_text_has_the_contrast_that_wcag_asks_for_in_light_and_dark(service, reviewer):
    store_marked_up(service.context)
    label(service.context, {"a0": True, "a1": False})
    page, pairs = reviewer("about:blank").page, {"light": set(), "dark": set()}
    for path in ("/", "/answers", links.answer(marked("id"))):
        page.goto(service.url + path)
        for scheme, found in pairs.items():
            page.emulate_media(color_scheme=scheme)
            found.update(map(tuple, page.evaluate(TEXT_COLOURS)))
    assert len(pairs["light"] - pairs["dark"]) > 10
    for pair in pairs["light"] | pairs["dark"]:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, pair

    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert set(map(tuple, page.evaluate(TEXT_COLOURS))) <= pairs["light"]
