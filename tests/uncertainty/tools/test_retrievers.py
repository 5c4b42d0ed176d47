import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from tests.support.assessing import reading

COSINES = [0.82, 0.79, 0.41]
DISTANCES = [0.18, 0.21, 0.59]


def softmax_entropy(scores, temperature):
    return pytest.approx(stats.entropy(special.softmax(np.array(scores) / temperature)), abs=1e-9)


def documents(scores, key="score"):
    return [{"id": f"d{n}", "content": "Text", key: score} for n, score in enumerate(scores)]


SHAPES = [
    (documents(COSINES), COSINES),
    (json.dumps({"query": "q", "results": documents(COSINES, "similarity")}), COSINES),
    (documents(map(str, COSINES), "relevanceScore"), COSINES),
    ([{"page_content": "Text", "metadata": {"score": s}} for s in COSINES], COSINES),
    ([[{"page_content": "Text"}, s] for s in COSINES], COSINES),
    ({"hits": {"hits": [{"_id": "a", "_score": s, "_source": {}} for s in COSINES]}}, COSINES),
    ({"matches": [{"id": "a", "score": s} for s in COSINES]}, COSINES),
    ([{"node": {"text": "Text"}, "score": s} for s in COSINES], COSINES),
    ([{"index": 0, "relevance_score": s} for s in COSINES], COSINES),
    ([{"title": "T", "text": "Text", "category": "faq", "score": s} for s in COSINES], COSINES),
    ({"documents": ["a", "b", "c"], "scores": COSINES}, COSINES),
    ([{"id": "a", "score": s} for s in COSINES], COSINES),
    ([{"id": 1, "version": 0, "score": s, "payload": {}} for s in COSINES], COSINES),
    ([[{"id": 1, "distance": d, "entity": {}} for d in DISTANCES]], DISTANCES),
    (documents(DISTANCES, "distance"), DISTANCES),
    ([{"text": "Text", "_additional": {"distance": d}} for d in DISTANCES], DISTANCES),
    ({"ids": [["a", "b", "c"]], "distances": [DISTANCES]}, DISTANCES),
]


@pytest.mark.parametrize("tool", ["search_docs", "ask", "search_model_cards"])
@pytest.mark.parametrize(("result", "traced"), SHAPES, ids=lambda value: str(value)[:60])
def test_scored_documents_are_a_softmax_at_the_cosine_temperature(tool, result, traced):
    found = reading(tool, result)
    assert (found.kind, found.scores) == ("retrieval", tuple(traced))
    assert found.entropy == softmax_entropy(COSINES, 0.05)


@pytest.mark.parametrize("hit", [{"question": "Q", "answer": "A"}, {"sku": "s", "name": "Kettle"}])
def test_a_search_tool_s_scored_hits_are_documents_whatever_their_fields(hit):
    found = reading("search_shop", [hit | {"score": score} for score in COSINES])
    assert (found.kind, found.entropy) == ("retrieval", softmax_entropy(COSINES, 0.05))


def test_only_the_top_five_count_wherever_they_stand():
    scores = [0.70, 0.80, 0.79, 0.71, 0.78, 0.77, 0.76]
    found = reading("r", documents(scores), retriever=True)
    assert found.entropy == softmax_entropy([0.80, 0.79, 0.78, 0.77, 0.76], 0.05)
    assert found.scores == tuple(scores)


@given(st.floats(1, 1000))
def test_unbounded_scores_and_distances_do_not_depend_on_their_unit(unit):
    scores = [12 * unit, 11 * unit, 4 * unit]
    assert reading("search", documents(scores)).entropy == softmax_entropy([12, 11, 4], 1.2)
    far = reading("search", documents(scores, "distance"))
    assert far.entropy == softmax_entropy([-12, -11, -4], 1.2)


@pytest.mark.parametrize(
    ("result", "is_retriever"),
    [
        ([{"id": "a", "content": "Text"}], True),
        ([], True),
        (documents([0.8, None]), True),
        ([{"page_content": "Text", "metadata": {}}], False),
        ({"documents": ["One", "Two"]}, False),
    ],
)
def test_a_retriever_without_scores_is_unknown(result, is_retriever):
    found = reading("r", result, retriever=is_retriever)
    assert (found.kind, found.entropy) == ("unknown", None)
    assert "no scores" in found.reason


def test_a_search_tool_s_passages_without_scores_are_unknown():
    assert reading("web_search", {"results": [{"url": "u", "snippet": "Text"}]}).kind == "unknown"


def test_declared_scores_keep_their_declared_scale():
    found = reading("r", None, declared_scores=(0.1, 0.2, 0.9), declared_scale="distance")
    assert found.entropy == softmax_entropy([-0.1, -0.2, -0.9], 0.05)
