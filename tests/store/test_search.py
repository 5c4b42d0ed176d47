"""Search and filters, on both databases."""

from datetime import date

from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from sidecar.store.search import search
from sidecar.store.search_filters import Filters
from tests.support.doubt import doubtful, label, store, sure

TRACE = "ab" * 16


def ids(context, **filters):
    with context.database.read() as connection:
        found = search(connection, Filters(**filters), None, 100, 1000)
    return {scored.id for scored in found.answers}


def test_words_match_in_any_case_and_anywhere_in_a_long_text(context):
    store(
        context,
        sure("short", question="Où est l'ÉTÉ?", answer="100% sure"),
        sure("long", question="Which species?", answer="Well. " * 200 + "A Quagga, été."),
    )
    assert ids(context, q="été") == {"short", "long"}
    assert ids(context, q="quagga species") == {"long"}
    assert ids(context, q='"a quagga"') == {"long"}
    assert ids(context, q='"quagga a"') == set()
    assert ids(context, q="%") == {"short"}
    assert ids(context, q="service") == set()


def test_a_word_is_only_ever_text(context):
    texts = {"a": "a.b*c [d] (e|f) ^g$ \\h_ {1}", "b": "ß İ ǅ 'x' -- ; ?", "c": "abc ***=x %:y"}
    store(context, *(sure(key, question=text, answer="") for key, text in texts.items()))

    @given(st.text(sorted(set("".join(texts.values())) - {" ", "İ"}), min_size=2, max_size=3))
    @example("***=")
    @example("\\h")
    @example("[d]")
    @example("%:y")
    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    def check(word):
        assert ids(context, q=word) == {key for key, text in texts.items() if word in text}

    check()


def test_an_id_finds_its_answers(context):
    store(
        context, sure("a", trace_id=TRACE), sure("b", trace_id=TRACE, response_id="r1"), sure("c")
    )
    assert ids(context, q=f" {TRACE.upper()} ") == {"a", "b"}
    assert ids(context, q="r1") == {"b"}
    assert "c" in ids(context, q="c")


def test_a_word_that_is_also_an_id_finds_both_and_a_session_is_found_at_any_age(context):
    store(context, sure("refund"), sure("old", session_id="chat-9"))
    store(context, sure("x", answer="A refund."), *(sure(f"z{n}") for n in range(3)))
    assert ids(context, q="refund") == {"refund", "x"}
    with context.database.read() as connection:
        first = search(connection, Filters(q="chat-9"), None, limit=5, depth=2)
        rest = search(connection, Filters(q="chat-9"), first.next, limit=5, depth=100)
    assert ([scored.id for scored in first.answers], rest.answers) == (["old"], [])


def test_a_search_finds_what_was_meant_however_it_was_typed(context):
    reply = "I can\u2019t find your\n**order** \u201cA\u20117\u201d at the cafe\u0301. It's late."
    store(context, sure("a", answer=reply, tools=[{"name": "Get_Order"}]), sure("b"))
    for typed in (
        *("can't", "it\u2019s", '"find your order"', "\u201cfind  your order\u201d", "a-7"),
        *('"find', "caf\u00e9", "GET_order", " ".join(reply.split() * 3)),
        "I can't find your order at the cafe It's late can fin you ord lat caf",
    ):
        assert ids(context, q=typed) == {"a"}, typed
    assert ids(context, q="\u201corder your\u201d") == set()
    assert ids(context, tool="get_order") == {"a"}


def test_each_filter_narrows_the_answers(context):
    two = [{"name": "weather"}, {"name": "Search_%"}]
    store(
        context,
        doubtful("flagged", service="shop"),
        sure("missed", model="large", time="2026-03-01T23:59:59Z"),
        sure("right", time="2026-03-02T00:00:00Z"),
        sure("plain", tools=two),
    )
    label(context, {"flagged": False, "missed": False, "right": True})
    assert ids(context, service="shop") == ids(context, flagged="true") == {"flagged"}
    assert ids(context, model="large") == ids(context, confident_wrong=True) == {"missed"}
    assert ids(context, flagged="false", label="correct", stage="tool") == {"right"}
    assert ids(context, label="none") == {"plain"}
    assert ids(context, flagged="unknown") == set()
    assert ids(context, tool="Search_%") == ids(context, tool="weather") == {"plain"}
    assert ids(context, tool="Search") == set()
    assert ids(context, until=date(2026, 3, 1)) == {"missed"}
    assert ids(context, since=date(2026, 3, 2), until=date(2026, 3, 2)) == {"right"}
    assert ids(context, since="2026-03-02T00:59:59+01:00", until="2026-03-01T23:59:59") == {
        "missed"
    }
    assert ids(context, **{"class": "setosa"}) == {"flagged", "missed", "right"}
    assert len(ids(context, since=date.min, until=date.max)) == 4


def test_a_bounded_search_says_where_it_stopped_and_going_on_misses_nothing(context):
    rare = {1, 2, 3, 9, 10}
    store(context, *(sure(f"a{n:02}", answer="quagga" if n in rare else "no") for n in range(25)))
    pages, position = [], None
    with context.database.read() as connection:
        while not pages or position:
            found = search(connection, Filters(q="quagga"), position, limit=2, depth=5)
            pages.append(([int(scored.id[1:]) for scored in found.answers], found.gave_up))
            position = found.next
    assert pages == [
        *(([], True), ([], True), ([10], True), ([9], True)),
        *(([3, 2], False), ([1], False)),
    ]
