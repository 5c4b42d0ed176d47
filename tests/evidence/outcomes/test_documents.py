import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from scipy import special

from sidecar.config.settings import Settings
from sidecar.evidence.outcomes.documents import keep_item
from sidecar.evidence.outcomes.joint_outcomes import joint_outcomes_of
from sidecar.parsing.literals import parse_value
from tests.support.assessing import reading
from tests.support.outcomes import QUESTION, TEXTS, called, hits, last_texts, pasted, worlds
from tests.support.replayable import task_of
from tests.uncertainty.tools.test_retrievers import COSINES, SHAPES

HITS = hits(0.82, 0.79, 0.72)


@pytest.mark.parametrize(("result", "traced"), SHAPES, ids=lambda value: str(value)[:60])
def test_every_shape_is_cut_down_to_each_document(result, traced):
    found = worlds(called(("search", result)))
    weights = special.softmax([score / 0.05 for score in COSINES])
    assert [world.weight for world in found] == pytest.approx(weights)
    kept = [reading("search", parse_value(text)).scores for text in last_texts(found)]
    assert kept == [(score,) for score in traced]


@pytest.mark.parametrize(
    "write",
    [
        json.dumps,
        repr,
        lambda found: json.dumps({"query": "a, b", "hits": found}, indent=2, ensure_ascii=False),
        lambda found: json.dumps({"result": json.dumps(found)}),
        lambda found: json.dumps({hit["id"]: hit["score"] for hit in found}),
        lambda found: (
            "["
            + ", ".join(
                f"Document(page_content={hit['content']!r}, metadata={{'score': {hit['score']}}})"
                for hit in found
            )
            + "]"
        ),
    ],
)
@pytest.mark.parametrize("count", [2, 3])
def test_a_result_is_what_the_tool_would_have_written_for_one_document(write, count):
    found = worlds(called(("search", write(HITS[:count]))))
    assert last_texts(found) == [write([hit]) for hit in HITS[:count]]


def numbered(found):
    return "\n\n".join(f"[{n}] {h['title']}\n{h['content']}" for n, h in enumerate(found, 1))


LAYOUTS = [
    lambda found: "\n\n".join(hit["content"] for hit in found),
    lambda found: "\n".join("- " + " ".join(hit["content"].split()) for hit in found),
    lambda found: "\n".join(hit["content"][:50] + "..." for hit in found),
    lambda found: "".join(f'<doc id="{h["id"]}">{h["content"]}</doc>' for h in found),
    lambda found: "\n".join(f"{h['content']} ({h['title']}, {h['score']:.2f})" for h in found),
    lambda found: str([hit["content"] for hit in found[:1]]),
    lambda found: json.dumps([hit["content"] for hit in found]),
    json.dumps,
    numbered,
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shown", [1, 2, 3])
def test_a_prompt_is_what_the_app_would_have_built_from_one_document(layout, shown):
    def prompt(found):
        return f"Answer from these.\n{layout(found)}\nQuestion: {QUESTION}"

    found = worlds(pasted(prompt(HITS[:shown]), ("search", HITS)))
    assert last_texts(found) == [prompt([hit]) for hit in HITS]


def test_documents_are_found_in_the_system_message_and_in_any_order():
    record = pasted(QUESTION, ("search", HITS), system=numbered(HITS[::-1]))
    systems = [world.request.messages[0].content for world in worlds(record)]
    assert systems == [numbered([hit]) for hit in HITS]


def test_a_question_between_documents_stays():
    prompt = f"{TEXTS[0]}\n{QUESTION}\n{TEXTS[1]}"
    found = worlds(pasted(prompt, ("search", HITS[:2])))
    assert last_texts(found) == [f"\n{QUESTION}\n{text}" for text in TEXTS[:2]]


def test_documents_that_start_alike_are_told_apart():
    texts = [TEXTS[1], TEXTS[1] + " Not in May.", TEXTS[1][:45] + " winter evenings.", TEXTS[1]]
    result = [{"content": text, "score": 0.8 - n / 100} for n, text in enumerate(texts)]
    found = worlds(pasted(f"{texts[0]}\n{QUESTION}", ("search", result)))
    assert last_texts(found) == [f"{text}\n{QUESTION}" for text in texts]


def test_the_best_document_is_the_nearest_wherever_it_stands():
    result = [{"text": text, "distance": far} for text, far in zip("ab", (0.3, 0.2), strict=True)]
    found = worlds(called(("search", result)))
    assert [world.given for world in found] == [("Document 2: b",), ("Document 1: a",)]


def test_scores_from_the_sdk_go_with_the_passages_of_a_plain_text():
    turn = task_of(called(("search", "\n\n".join(TEXTS)))).turn
    turn = replace(turn, tools=(replace(turn.tools[0], declared_scores=(0.8, 0.79, 0.78)),))
    assert last_texts(joint_outcomes_of(turn, turn.request, Settings())) == TEXTS


def test_a_reranker_has_the_last_word():
    record = pasted(numbered(HITS[:2]), ("search", HITS), ("rerank", hits(0.1, 0.9)))
    [best, _] = worlds(record)
    assert best.given[0].startswith("Document 2")
    assert best.request.messages[0].content == numbered([HITS[1]])


@pytest.mark.parametrize(
    ("record", "fix"),
    [
        (pasted(f"A summary. {QUESTION}", ("search", HITS)), "record each document's text"),
        (pasted(numbered(HITS), ("search", {"a": 0.8, "b": 0.7})), "record each document's text"),
        (called(("search", {"faq": HITS, "manual": HITS})), "set path"),
        (called(("search", [{"content": "Text"}])), "no scores"),
    ],
)
def test_documents_that_cannot_be_placed_give_the_fix(record, fix):
    assert fix in worlds(record)


@settings(max_examples=60)
@given(st.lists(st.text("ab,[]{}()'\"\\\n é", max_size=8), min_size=2, max_size=4), st.data())
def test_brackets_and_quotes_inside_documents_are_text(texts, data):
    index = data.draw(st.integers(0, len(texts) - 1))
    found = [{"text": text, "tags": texts} for text in texts]
    for write in (json.dumps, repr):
        assert keep_item(write(found), len(texts), index) == write([found[index]])
