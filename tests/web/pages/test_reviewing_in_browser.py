"""Reading and labelling conversations in a real browser, also when things go wrong."""

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import history_of, labels_in
from tests.support.conversations import call, record_of, reply, system, user
from tests.support.doubt import doubtful, store
from tests.support.refunds import refund
from tests.support.services.proxy import HttpsProxy

TOKEN = "open sesame"
AS_ADMIN = {"headers": {"Authorization": f"Bearer {TOKEN}"}}
PHONE = {"viewport": {"width": 380, "height": 760}, "has_touch": True, "is_mobile": True}
SCROLLING = """[...document.querySelectorAll('#answer *')].filter(e =>
    /auto|scroll/.test(getComputedStyle(e).overflowY)
    && e.scrollHeight > e.clientHeight + 1).length"""


@pytest.fixture
def service(serve):
    running = serve(roles=["api"])
    store(running.context, *(doubtful(f"a{number}") for number in range(4)))
    return running


def lose_reply(person, path):
    """The next such request is carried out, and its reply never arrives."""

    def carry_out(route):
        route.fetch()
        route.abort()

    person.page.route(f"**{path}", carry_out, times=1)


def sign_in(person):
    person.page.get_by_label("Token").fill(TOKEN)
    with person.page.expect_navigation():
        person.page.keyboard.press("Enter")


def test_two_reviewers_behind_an_https_proxy_on_two_replicas(
    postgres_url, serve, reviewer, start_for_test
):
    replicas = [serve(database=postgres_url, roles=["api"], token=TOKEN) for _ in range(2)]
    proxy, service = start_for_test(HttpsProxy(each.url for each in replicas)), replicas[0]
    before = refund("earlier", reply="It was sent.")["messages"]
    store(service.context, *(refund(f"r{n}", before=before) for n in range(5)))
    ann, bob = people = [reviewer(f"{proxy.url}/queue", ignore_https_errors=True) for _ in "ab"]
    for person in people:
        sign_in(person)
    first, second = ann.shown, bob.shown
    assert first != second
    assert [cookie["secure"] for cookie in ann.page.context.cookies()] == [True, True]

    # The page opens at the failed call. Three steps back is the earlier turn's.
    ann.press(*"kkkw3")
    expect(ann.page.locator("#mistake")).to_have_text("Wrong at turn 1, step 1 · Ignored result")
    ann.press("x")
    [said] = history_of(service, first, **AS_ADMIN)
    assert (said["turns_ago"], said["step"], said["category"]) == (1, 1, "ignored_result")

    # Neither has given a name. Each has a vote, and undoes only that.
    bob.page.goto(f"{proxy.url}/answers/{first}")
    expect(bob.page.get_by_text("Another reviewer has this too")).to_be_visible()
    bob.press("c", "u")
    assert labels_in(service, **AS_ADMIN) == {first: False}

    # After a sign-out, the next person at Ann's browser has nothing of hers.
    ann.page.keyboard.type("nAnn\nmprivate\n")
    ann.page.get_by_role("button", name="Sign out").click()
    sign_in(ann)
    ann.page.goto(f"{proxy.url}/answers/{first}")
    ann.press("u")
    expect(ann.page.get_by_role("status")).to_have_text("There is nothing to undo.")
    expect(ann.page.locator("#reviewer")).to_have_value("")
    expect(ann.page.locator("#mistake")).to_be_hidden()

    # Bob's sign-in ends while he types.
    bob.page.goto(f"{proxy.url}/queue")
    bob.page.keyboard.type("mhalf a thought\n")
    bob.page.context.clear_cookies(name="sidecar_pass")
    bob.press("x")
    bob.page.get_by_role("link", name="Sign in again").click()
    sign_in(bob)
    bob.press("x")
    assert history_of(service, second, **AS_ADMIN)[0]["comment"] == "half a thought"
    assert ann.faults + bob.faults == []


def test_undo_after_a_lost_reply_takes_back_that_label_and_no_other(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    person.press("c")
    for keys in ("xu", "xxu", "xcu"):
        lose_reply(person, "/queue/label")
        person.press(*keys)
        expect(person.page.get_by_role("status")).to_have_text("Undone.")
        assert labels_in(service) == {first: True}, keys
    lose_reply(person, "/queue/skip")
    person.press("s", "u")
    assert labels_in(service) == {first: True}


def test_an_erased_answer_jams_neither_undo_nor_the_queue(service, reviewer):
    person, seen = reviewer(f"{service.url}/queue"), []
    for key in "csx":
        seen.append(person.shown)
        person.press(key)
    httpx.post(f"{service.url}/v1/erasures", json={"answer_ids": [*seen[1:], person.shown]})
    for key in "cuu":
        person.press(key)
        expect(person.page.get_by_role("status")).to_contain_text("no longer stored")
    person.press("u")
    assert (person.shown, labels_in(service)) == (seen[0], {})


def test_typed_notes_outlive_skip_and_undo_and_a_comment_keeps_the_true_label(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first, comment = person.shown, person.page.locator("#comment")
    person.page.keyboard.type("mfirst\nlvirginica\n")
    person.press("s")
    expect(comment).to_have_value("")
    person.page.keyboard.type("msecond\n")
    person.press("u")
    expect(comment).to_have_value("first")
    person.press("x", "u")
    expect(comment).to_have_value("first")
    person.press("x")
    expect(comment).to_have_value("second")
    person.page.goto(f"{service.url}/answers/{first}")
    expect(person.page.locator("#true-label")).to_have_value("virginica")
    comment.fill("third")
    person.press("Enter", "x")
    said = history_of(service, first)[-1]
    assert (said["comment"], said["true_label"]) == ("third", "virginica")


def test_a_second_key_labels_no_answer_that_has_only_just_appeared(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    # In the page, so that the key comes at once however slow the machine is.
    person.page.evaluate("""async () => {
        const press = () => document.body.dispatchEvent(
            new KeyboardEvent("keydown", {key: "c", bubbles: true}));
        press();
        await new Promise(go => new MutationObserver(go).observe(
            document.querySelector("main"), {attributeFilter: ["aria-busy"]}));
        press();
    }""")
    person.wait()
    assert labels_in(service) == {first: True}


def test_a_colleagues_verdict_is_pointed_out_before_it_is_flipped(service, reviewer):
    person = reviewer(f"{service.url}/queue")
    first = person.shown
    given = {"answer_id": first, "correct": True, "reviewer": "Bob"}
    httpx.post(f"{service.url}/v1/feedback", json=given)
    person.press("x")
    expect(person.page.get_by_role("alert")).to_contain_text("Bob marked this answer correct")
    assert (person.shown, labels_in(service)) == (first, {first: True})
    person.press("x")
    assert labels_in(service) == {first: False}


def test_labelling_from_a_search_stays_within_it(service, reviewer):
    store(service.context, *(doubtful(name, service="shop") for name in ("s1", "s2")))
    person = reviewer(f"{service.url}/answers?service=shop")
    with person.page.expect_navigation():
        person.page.locator(".results a").first.click()
    person.press("c", "u", "c", "c")
    assert (person.shown, labels_in(service)) == (None, {"s1": True, "s2": True})


def test_a_long_run_on_a_phone_opens_at_its_mistake_and_hides_nothing(service, reviewer):
    rows = [{"sku": f"SK{n}", "note": "word " * 20} for n in range(8)]
    looks = [call("look", {"page": n}, {"rows": rows, "ticket": f"TK-{n}A"}) for n in range(250)]
    looks[120] = call("refund", {"order": 7}, "Error: timed out")
    said = "Your refund was sent, see TK-60A.\n\n" + "More words. " * 400 + "The end."
    store(
        service.context, record_of(system("Rule.\n" * 99), user("Go."), *looks, reply(said), id="r")
    )
    person = reviewer(f"{service.url}/answers/r", **PHONE)
    page = person.page
    expect(page.locator("#step-241 .callout")).to_be_in_viewport()
    value = page.locator("#reply").get_by_role("link", name="TK-60A")
    value.click()
    expect(page.locator("#step-121 .sought")).to_be_in_viewport()
    page.get_by_role("button", name="Back to the value").click()
    expect(value).to_be_in_viewport()
    page.locator("#reply").get_by_role("button", name="Wrong here").click()
    assert page.evaluate(SCROLLING) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_role("button", name="Incorrect").click()
    person.wait()
    assert (history_of(service, "r")[0]["step"], person.faults) == (500, [])
