"""What the page shows of a whole conversation."""

import html
import re

import pytest

from tests.support.conversations import call, record_of, reply, system, user
from tests.support.databases import on_sqlite
from tests.support.doubt import label, store
from tests.support.pages import element, marks, page_of, plain
from tests.support.refunds import refund
from tests.support.running import client_of


def transcript(api, answer_id):
    return page_of(api, f"/answers/{answer_id}").partition('class="card transcript')[2]


def assert_in_order(text, words):
    place = 0
    for word in words:
        assert word in text[place:], word
        place = text.index(word, place) + len(word)


def links_in(page, element_id):
    """For each linked value, the step that it leads to and the words there."""
    found = {}
    for anchor, value in re.findall(
        r'href="#(value-\d+)"[^>]*>(.*?)</a>', element(page, element_id)
    ):
        before, _, after = page.partition(f'id="{anchor}">')
        found[plain(value)] = re.findall('<li id="([^"]+)"', before)[-1], after.partition("<")[0]
    return found


@on_sqlite
def test_every_message_call_and_result_is_there_in_order_and_whole(api, context):
    pieces = [system("rule " * 6000 + "POLICY-END"), reply("GREETING")]
    expected = ["POLICY-END", "GREETING"]
    for n in range(40):
        asked = call("look", {"q": "x" * 3000 + f"ARG{n}."}, "y " * 5000 * (n == 3) + f"RESULT{n}.")
        asked[0]["content"] = f"THOUGHT{n}."
        pieces += [user(f"ASKED{n}."), system(f"NOTE{n}."), asked, reply(f"SAID{n}.")]
        expected += [
            f"{kind}{n}." for kind in ("ASKED", "NOTE", "THOUGHT", "ARG", "RESULT", "SAID")
        ]
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    pieces[2] = user([{"type": "text", "text": "ASKED0."}, picture])
    store(context, record_of(*pieces, id="a"))
    assert_in_order(plain(transcript(api, "a")), expected)


def test_a_session_shows_each_turn_once_with_its_doubt_and_label(api, context, clock):
    history = []
    for n in range(4):
        record = refund(f"t{n}", n == 1, f"Reply{n}: $40 was sent.", history, session_id="s")
        # The app keeps only the last exchange in its prompts, and none of its calls.
        history = [record["messages"][-4], record["messages"][-1]]
        store(context, record)
        clock.advance(seconds=5)
    label(context, {"t0": True, "t3": False})
    page = transcript(api, "t2")
    doubt = api.get("/v1/answers/t1").json()["doubt"]
    assert_in_order(
        plain(page),
        [
            *("Turn 1", "✓ Correct", "refunded", "Reply0"),
            *(f"Turn 2 doubt {doubt:.2f} Flagged", "timed out", "Ignored failure", "Reply1"),
            *("Turn 3 Under review", "Reply2", "Turn 4", "✗ Incorrect", "Reply3"),
        ],
    )
    assert [page.count(f"Reply{n}") for n in range(4)] == [1] * 4
    assert "was sent" in "".join(marks(element(page, "turn-1-reply")))
    assert api.get("/conversations/s").url.path in ("/answers/t1", "/answers/t2", "/answers/t3")
    assert api.get("/conversations/unknown").status_code == 404


@on_sqlite
def test_turns_with_no_session_id_are_joined_by_their_words(api, context):
    first = refund("first")
    store(context, first)
    store(
        context,
        record_of(first["messages"], user("Thanks."), reply("Bye."), id="b", service="shop"),
    )
    label(context, {"first": False})
    assert_in_order(transcript(api, "b"), ["✗ Incorrect", 'href="/answers/first"', "Thanks."])


@on_sqlite
@pytest.mark.slow
def test_the_turns_of_a_very_long_session_lead_on_to_each_other(api, context):
    turns = [{"id": f"t{n}", "question": f"Q{n}.", "answer": f"A{n}."} for n in range(104)]
    store(context, *(each | {"session_id": "s"} for each in turns))
    page = transcript(api, "t52")
    assert re.findall(r'"/answers/(t\d+)">Show (\w+) turns', page) == [
        ("t2", "earlier"),
        ("t102", "later"),
    ]
    assert "Q0." in transcript(api, "t2")


@on_sqlite
def test_a_value_leads_to_the_place_that_supports_it(api, context):
    flights = [
        {"id": "HAT100", "day": "2024-05-20", "at": "18:30:00", "price": 1250.5},
        {"id": "HAT200", "day": "2024-05-21", "price": 1250.5, "seats": 3},
    ]
    said = "**HAT100** leaves May 20 at 6:30 PM for $1,250.50. Bags are $50. 3 left. Code ZZ9Q77."
    said += " Tax is $777."
    pieces = [system("Bags cost 50 dollars."), user("Flights?"), call("search", {}, flights)]
    pieces += [
        reply("Two, tax $777."),
        user("$777?"),
        call("hold", {}, "Error: no ZZ9Q77"),
        reply(said),
    ]
    store(context, record_of(*pieces, id="a"))
    page = page_of(api, "/answers/a")
    assert links_in(page, "reply") == {
        "HAT100": ("turn-1-step-1", "HAT100"),
        "May 20": ("turn-1-step-1", "2024-05-20"),
        "6:30 PM": ("turn-1-step-1", "18:30:00"),
        "$1,250.50": ("turn-1-step-1", "1250.5"),
        "$50": ("opening-0", "50 dollars"),
    }
    ids = re.findall(' id="([^"]+)"', page)
    assert len(ids) == len(set(ids))
    assert set(re.findall('href="#([^"]+)"', page)) <= set(ids)


@on_sqlite
def test_with_no_finding_it_opens_at_the_last_action(api, context):
    acted = [
        user("Cancel order A-1."),
        call("cancel_order", {"id": "A-1"}, {"status": "cancelled"}),
    ]
    store(context, record_of(*acted, reply("Cancelled."), user("Thanks."), reply("Bye."), id="a"))
    assert 'data-opens-at="turn-1-step-1"' in page_of(api, "/answers/a")


@on_sqlite
def test_a_label_says_where_and_what_and_a_verdict_is_shown(api, context):
    first = refund("a", session_id="s")
    store(context, first, refund("b", before=first["messages"], session_id="s"))
    given = {"answer_id": "b", "step": 1, "turns_ago": 1, "category": "ignored_result"}
    whole = {"session_id": "s", "comment": "<b>Reopened"}
    api.post("/v1/feedback", json=[each | {"correct": False} for each in (given, whole)])
    page = page_of(api, "/answers/b")
    assert 'Went wrong at <a href="#turn-1-step-1">turn 1, step 1, refund</a>' in page
    assert "✗ Incorrect Ignored result" in plain(page)
    assert "judged wrong. At least one turn" in plain(element(page, "verdict"))
    assert html.escape("<b>Reopened") in page
    for query, found in (
        ("category=ignored_result", "1 answer "),
        ("conversation=wrong", "2 answers"),
    ):
        assert found in plain(page_of(api, f"/answers?{query}"))


@on_sqlite
def test_an_answer_without_its_text_names_no_setting(make_context):
    context = make_context(privacy={"store_text": False})
    store(context, refund("a"))
    text = plain(page_of(client_of(context), "/answers/a"))
    assert "The text is not kept." in text
    assert not re.search(r"\[\w+\]|store_text|OTEL_", text)
