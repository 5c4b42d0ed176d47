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
    far = reading("search", documents(scores[::-1], "distance"))
    assert far.entropy == softmax_entropy([-12, -11, -4], 1.2)


@pytest.mark.parametrize(
    ("result", "is_retriever"),
    [
        ([{"id": "a", "content": "Text"}], True),
        ([], True),
        (documents([0.8, None]), True),
        ([{"page_content": "Text", "metadata": {}}], False),
        ({"documents": ["One", "Two"]}, False),
        (documents([None, None]), False),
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


FAR = [0.21, 0.93, 0.95, 0.96]
NEAR = [0.21, 0.22, 0.23, 0.96]
FLOAT_MAX = 3.4028235e38


def negated(values):
    return [-value for value in values]


@pytest.mark.parametrize("distances", [FAR, NEAR])
@pytest.mark.parametrize(
    "shape",
    [
        documents,
        lambda values: [[{"page_content": "Text"}, value] for value in values],
        lambda values: {"documents": list("abcd"), "scores": values},
        lambda values: documents(values, "vector_score"),
        lambda values: documents([value - 1 for value in values]),
        lambda values: documents([1 - value for value in values], "distance"),
        lambda values: "\n\n".join(f"[score: {value:.2f}] Text" for value in values),
    ],
)
def test_the_order_of_a_list_says_whether_low_or_high_is_best(shape, distances):
    assert reading("search", shape(distances)).entropy == softmax_entropy(negated(distances), 0.05)


def test_a_negated_bm25_is_best_when_lowest():
    found = reading("search", documents([-12.0, -11.0, -4.0], "bm25"))
    assert found.entropy == softmax_entropy([12, 11, 4], 1.2)


@pytest.mark.parametrize(
    "result", [documents(FAR, "similarity_score"), documents([120.5, 119.5, 40.5], "distance")]
)
def test_an_order_that_contradicts_the_name_is_a_reason_until_the_scale_is_set(result):
    assert "set scale" in reading("search", result).reason
    assert reading("search", result, {"scale": "distance"}).entropy < 0.1


@pytest.mark.parametrize(
    ("tool", "key", "settings"),
    [
        ("rerank", "score", None),
        ("search", "rerank_score", None),
        ("t", "score", {"scale": "cosine"}),
    ],
)
def test_a_reranker_and_a_stated_scale_keep_their_direction(tool, key, settings):
    assert reading(tool, documents(FAR, key), settings).entropy == softmax_entropy(FAR, 0.05)


def fused(*places, k=60, weight=1):
    return [round(sum(weight / (k + rank) for rank in ranks), 6) for ranks in places]


@pytest.mark.parametrize("key", ["score", "@search.score", "_relevance_score", "rrf_score"])
@pytest.mark.parametrize("options", [{}, {"k": 59}, {"k": 50}, {"weight": 0.5}])
def test_fused_ranks_are_read_by_their_ratios(key, options):
    def read(*places):
        return reading("search", documents(fused(*places, **options), key))

    scores = fused((1, 1), (2,), (2,), (3,), **options)
    assert read((1, 1), (2,), (2,), (3,)).entropy == softmax_entropy(scores, scores[0] / 10)
    assert read((1, 1, 1, 1), (2, 2), (3,)).entropy < 0.1
    assert read((1, 2), (2, 1), (3, 3)).entropy > 1
    # The rankers agree on everything, and ranks do not say whether it was close.
    assert "fused ranks" in read((1, 1), (2, 2), (3, 3)).reason


@pytest.mark.parametrize("scores", [[0.09, 0.08, 0.07], [0.03, 0.002, 0.0001]])
def test_low_similarities_are_not_taken_for_fused_ranks(scores):
    assert reading("search", documents(scores)).entropy == softmax_entropy(scores, 0.05)


@pytest.mark.parametrize(
    "result",
    [
        {"ids": [[4, 9, 2, -1]], "distances": [[*DISTANCES, FLOAT_MAX]]},
        {"ids": [[4, 9, 2, -1]], "distances": [[*COSINES, -FLOAT_MAX]]},
        {"indices": [4, 9, 2, -1], "distances": [*DISTANCES, None]},
        {"labels": [[4, 9, 2, -1]], "distances": [[*DISTANCES, 2147483647]]},
        {"documents": ["a", "b", "c", None], "scores": [*COSINES, -1.7976931348623157e308]},
        {"D": [[*DISTANCES, FLOAT_MAX]], "I": [[4, 9, 2, -1]]},
        [[[*DISTANCES, FLOAT_MAX]], [[4, 9, 2, -1]]],
        [*documents(DISTANCES, "distance"), {"id": -1, "distance": FLOAT_MAX}],
        [*documents(COSINES), {"id": "-1", "score": 0.0}],
    ],
    ids=str,
)
def test_an_index_s_padding_is_ignored(result):
    found = reading("vector_search", result)
    assert (len(found.scores), found.entropy) == (3, softmax_entropy(COSINES, 0.05))


@pytest.mark.parametrize("tool", ["search_docs", "ask"])
@pytest.mark.parametrize(
    "hit",
    [
        lambda s: {"title": "T", "_additional": {"certainty": s}},
        lambda s: {"properties": {"name": "N"}, "metadata": {"certainty": s, "distance": None}},
        lambda s: {"properties": {}, "metadata": {"score": 0.0, "distance": round(1 - s, 2)}},
        lambda s: {"title": "T", "_additional": {"certainty": 0.5 + s / 2, "distance": 1 - s}},
        lambda s: {"title": "T", "content": "Text", "certainty": s},
        lambda s: {"text": "Text", "$dist": 1 - s},
        lambda s: {"id": 1, "title": "T", "vectorSearchScore": s},
        lambda s: {"texto": "Texto", "puntuación": s},
        lambda s: {"内容": "文章", "相似度": s},
    ],
)
def test_each_store_s_own_score_is_found(tool, hit):
    found = reading(tool, {"objects": [hit(score) for score in COSINES]})
    assert (found.kind, found.entropy) == ("retrieval", softmax_entropy(COSINES, 0.05))


@pytest.mark.parametrize(
    "result",
    [
        {"hits": {"hits": [{"_id": "a", "_score": None, "_source": {"title": "T"}}] * 2}},
        {"hits": {"hits": [{"_id": "a", "_source": {"title": "T"}}] * 2}},
        {"hits": {"hits": [{"_id": "a", "_score": 1.0, "_source": {"title": "T"}}] * 3}},
        {"matches": [{"id": "a", "score": None}] * 2},
        {"points": [{"id": 1, "payload": {"title": "T"}}]},
        {"Get": {"Page": [{"title": "T", "_additional": {"score": "0"}}] * 2}},
        {"ids": [["a", "b"]], "documents": [["One", "Two"]], "distances": None},
        {"ids": [[-1, -1]], "distances": [[FLOAT_MAX, FLOAT_MAX]]},
        [[{"page_content": "Text"}, None]] * 2,
        [{"text": "Text", "metadata": {"confidence": 0.5}}] * 2,
        ["Returns are free for thirty days.", "Our shops open at nine."],
    ],
    ids=str,
)
def test_hits_whose_scores_are_missing_or_placeholders_are_unknown(result):
    found = reading("search_handbook", result)
    assert (found.kind, found.entropy) == ("unknown", None)
    assert "no scores" in found.reason
