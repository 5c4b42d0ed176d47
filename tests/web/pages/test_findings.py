"""Doubt, findings and steps on the pages."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from sidecar.domain.findings import StoredFinding
from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import ToolUse, Turn
from tests.support.doubt import store, sure
from tests.support.pages import add, element, marks, page_of, plain
from tests.support.refunds import refund
from tests.support.running import client_of

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def listed(api, query):
    return re.findall(r'<a href="/answers/([^"?]+)[^"]*" dir', page_of(api, f"/answers?{query}"))


@pytest.mark.slow
@on_sqlite
def test_the_page_leads_with_findings_and_marks_their_words_at_their_steps(api, context):
    store(context, refund("a", tags={"release": "7"}, signals={"policy_match": 0.42}))
    doubt = api.get("/v1/answers/a").json()["doubt"]
    for path in ("/answers/a", "/queue"):
        page = page_of(api, path)
        text = plain(page)
        assert plain(re.search("<h1.*?</h1>", page)[0]) == "Ignored failure"
        assert f"{doubt:.2f} doubt" in text
        assert "chance that" not in text
        assert text.index("reports success") < text.index("Please refund my order 7.")
        assert '<a href="#step-1">step 1, refund</a>' in page
        assert "was sent" in "".join(marks(element(page, "reply")))
        step = element(page, "step-1")
        assert (marks(step), "Failed" in step) == (["Error: timed out"], True)
        assert "release: 7" in text
        assert "policy_match Your team's own signal. 0.42" in text
        assert 'data-opens-at="step-1"' in page
        assert "logprobs" not in plain(re.sub("<details.*?</details>", "", page, flags=re.S))
        for anchor in re.findall('href="#([^"]+)"', page):
            assert page.count(f' id="{anchor}"') == 1


@on_sqlite
def test_documents_that_came_in_the_prompt_can_be_read(api, context):
    prompt = "Article: returns take 30 days. Question: How long?"
    messages = [{"role": "user", "content": prompt}]
    store(context, {"id": "a", "question": "How long?", "answer": "90 days.", "messages": messages})
    assert f"How long? As the model got it {prompt}" in plain(page_of(api, "/answers/a"))


@on_sqlite
def test_an_answer_whose_text_is_gone_keeps_its_findings_and_its_failed_step(make_context):
    context = make_context(privacy={"store_text": False})
    store(context, refund("a"))
    api = client_of(context)
    page = page_of(api, "/answers/a")
    assert "Ignored failure" in page
    assert "Failed" in element(page, "step-1")
    assert "$40" not in page + page_of(api, "/answers") + page_of(api, "/")


@on_sqlite
def test_doubt_is_called_a_chance_only_with_p_correct(api, context):
    turn = Turn(id="a", service="shop", question="Why?", answer="Because.")
    add(context, turn, p_correct=0.75, p_correct_interval=(0.6, 0.9), doubt=0.25)
    assert "25% chance that it is wrong (10% to 40%)" in plain(page_of(api, "/answers/a"))
    assert "25% likely wrong" in plain(page_of(api, "/answers"))


@on_sqlite
@pytest.mark.parametrize("failure", [{"error": "down"}, {"result": {"isError": True}}])
def test_a_failed_tool_never_looks_sure_even_beside_a_sure_one(api, context, failure):
    record = sure("a")
    record["tools"].append({"name": "save", **failure})
    store(context, record)
    article = element(page_of(api, "/answers/a"), "answer")
    assert "A call failed" in article
    assert "Sure" not in article
    assert "chip correct" not in article


@on_sqlite
def test_steps_are_in_order_with_times_tokens_and_errors(api, context):
    def at(seconds):
        return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)

    steps = (
        TurnStep("agent", "planner", start=at(0), end=at(2), input_tokens=1200),
        TurnStep(
            "model", "big", parent=0, start=at(0), end=at(1.5), input_tokens=1200, error="429"
        ),
        TurnStep("tool", tool=0, parent=0, start=at(1.5), end=at(1.75)),
        TurnStep("model", "big", start=at(2), end=at(3), output_tokens=30, finish="length"),
    )
    tools = (ToolUse("look", {"id": 7}, {"n": 1}),)
    add(context, Turn(id="a", service="s", answer="One.", tools=tools, steps=steps), findings=())
    text = plain(page_of(api, "/answers/a")).replace(" Wrong here", "")
    assert "The turn took 3.0 s · 1,230 tokens" in text
    assert (
        "0 Sub-agent planner took 2.0 s · 1,200 tokens in "
        "1 Model call big Failed took 1.5 s · 1,200 tokens in 429 "
        '2 look at 1.5 s · took 250 ms {"id": 7} {"n": 1} '
        "3 Reply big Hit its length limit at 2.0 s · took 1.0 s · 30 tokens out One."
    ) in text


@on_sqlite
def test_findings_of_an_answer_with_no_steps_of_other_turns_and_of_lost_signals(api, context):
    tools = (ToolUse("first", result="fine"), ToolUse("second", error="down"))
    turn = Turn(id="a", service="s", answer="Done.", tools=tools, next_message="No, that is wrong.")
    findings = (
        StoredFinding("failed_call", 3, "down", "second"),
        StoredFinding("user_objected", None, "that is wrong", turns_ago=-1),
        StoredFinding("unsupported_value", 2, "$9", turns_ago=4),
        StoredFinding("retired", 99, None),
    )
    add(context, turn, findings)
    page = page_of(api, "/answers/a")
    assert '<a href="#step-3">step 3, second</a>' in page
    assert marks(element(page, "step-3")) == ["down"]
    assert marks(element(page, "next")) == ["that is wrong"]
    assert "Unsupported value 4 turns ago No tool result" in plain(page)
    assert "retired" in plain(page)


def test_lists_show_doubt_and_findings_and_search_by_them(api, context, clock):
    store(context, refund("bad", tags={"release": "7:b"}, session_id="s1"))
    clock.advance(seconds=1)
    store(context, refund("good", failed=False, tags={"release": "8"}, session_id="s2"))
    assert listed(api, "") == ["good", "bad"]
    assert listed(api, "order=doubt") == ["bad", "good"]
    for query in ("finding=ignored_failure", "tag=release:7:b", "session_id=s1&order=doubt"):
        assert listed(api, query) == ["bad"]
    assert "Ignored failure Your refund of $40 was sent." in plain(page_of(api, "/answers"))
    assert "Apply Clear Write a tag as its name" in plain(api.get("/answers?tag=release").text)


@on_sqlite
def test_the_order_by_doubt_says_how_far_it_looked(make_context, clock):
    context = make_context(review={"search_depth": 2})
    for name in ("old", "bad", "good"):
        store(context, refund(name, failed=name != "good"))
        clock.advance(seconds=1)
    api = client_of(context)
    assert listed(api, "order=doubt") == ["bad", "good"]
    assert "most doubtful of the newest 2 answers" in plain(page_of(api, "/answers?order=doubt"))


def test_the_overview_fits_a_service_that_has_only_free_signals(api, context):
    store(context, *(refund(f"a{number}", failed=number < 6) for number in range(24)))
    page = page_of(api, "/")
    text = plain(page)
    assert re.search(r"What goes wrong most .* Ignored failure 6 ", text)
    assert re.search("100% of flagged answers Lately it is mostly about “refund”", text)
    assert text.count("Ignored failure Your refund") == 5
    assert "Record the tools' definitions" in text
    assert not re.search("logprobs|was unsure|training data", text)
    assert 'href="/queue?service=shop&amp;finding=ignored_failure&amp;since=' in page
