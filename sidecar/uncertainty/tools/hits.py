"""Finds the documents of a search in a tool's result, and their scores."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.retrieval import ScoreName, SearchScores
from sidecar.uncertainty.tools.values import (
    decoded,
    fields_of,
    first_key,
    key_of,
    numbers_of,
    search_inside,
)

# In order of preference: a reranker has the last word.
_KEYS_BY_NAME: tuple[tuple[ScoreName, str], ...] = (
    ("reranker", "rerank_score reranker_score search_reranker_score cross_encoder_score"),
    ("similarity", "relevance_score"),
    ("score", "score"),
    ("similarity", "similarity similarity_score"),
    ("score", "search_score"),
    ("similarity", "relevance cosine cosine_similarity cosine_score"),
    ("score", "vector_score"),
    ("similarity", "match_score sim vector_search_score ranking_score"),
    ("score", "hybrid_score combined_score fusion_score fused_score"),
    ("bm25", "bm25 bm25_score text_score"),
    ("fused", "rrf_score"),
    ("distance", "distance cosine_distance l2_distance vector_distance dist"),
    # Classifiers use these too.
    ("similarity", "certainty confidence confidence_score"),
)
_NAME_OF_KEY = {key: name for name, keys in _KEYS_BY_NAME for key in keys.split()}
_NAME_OF_LIST: dict[str, ScoreName] = {
    "scores": "score",
    "similarities": "similarity",
    "distances": "distance",
}
_CONFIDENCES = ("certainty", "confidence", "confidence_score")
# These also name ratings and kilometres, so the rest of an item must show that it is a document.
_VAGUE_KEYS = ("score", "distance", "dist", "ranking_score", "combined_score", *_CONFIDENCES)
_DOCUMENT_KEYS = (
    *("page_content", "content", "text", "document", "doc", "chunk", "passage", "snippet", "node"),
    *("doc_id", "document_id", "chunk_id", "corpus_id", "docid", "excerpt", "chunk_text"),
)
# What vector stores call the data that they keep with a vector.
_STORED_KEYS = ("payload", "entity", "additional")
_HIT_KEYS = ("id", "title", "url", "source", "metadata", "payload", "path", "index", "body")
_POST_KEYS = ("author", "user", "rating", "votes", "comments", "year", "price")
_PLACE_KEYS = (
    *("name", "address", "lat", "latitude", "unit", "price", "city", "location", "coordinates"),
    *("phone", "duration"),
)
_CLASS_KEYS = ("label", "sentiment", "class")
_DOCUMENT_LISTS = ("documents", "docs", "passages", "chunks", "source_nodes", "contexts")
_ID_LISTS = ("ids", "indices", "indexes", "neighbors", "neighbours")
_HIT_LISTS = (*_DOCUMENT_LISTS, *_ID_LISTS, "hits", "matches", "nodes", "points", "sources")
_RETRIEVER = re.compile(
    r"retriev|search|rerank|vector|similar|knowledge|nearest_neighbo"
    r"|(?:^|_)(?:rag|kb|knn|faiss|docs?|faqs?)(?:_|$)"
)
_SCORE_IN_TEXT = re.compile(
    r"\b(score|similarity|relevance|distance)(?: score)?\**[:=]?\**[ =]?(-?[01]\.\d{2,20})\b"
    r"(?! ?(?:k?m|mi|miles?)\b)",
    re.I,
)
# An index with too few neighbours fills the rest with the id -1 and the largest float.
_PADDING = 1e30
_PASSAGE_LENGTH = 20

TELLING_KEYS = frozenset({*_NAME_OF_KEY, *_NAME_OF_LIST, *_DOCUMENT_LISTS, "page_content", "hits"})


@lru_cache(maxsize=1024)
def sounds_like_a_retriever(tool: str) -> bool:
    name = key_of(tool)
    return _RETRIEVER.search(name) is not None and "classif" not in name


def find_rankings(value: Any, expected: bool, key: str = "", depth: int = 0) -> list[SearchScores]:
    """`expected` says that the tool searches, so that any scored list is its documents."""
    found: list[SearchScores] = []
    if isinstance(value, dict):
        found = _parallel_lists(fields_of(value), expected)
    elif isinstance(value, list) and value:
        found = _hits(value, expected or key in _HIT_LISTS) or _unscored(value, key, expected)
    if found:
        return found
    found = search_inside(
        value, key, depth, lambda child, name: find_rankings(child, expected, name, depth + 1)
    )
    return [ranking for ranking in found if ranking.scores] or found


def rankings_in_text(text: str) -> list[SearchScores]:
    """Documents that a search tool has written out, each with its "(score: 0.82)"."""
    found = _SCORE_IN_TEXT.findall(text)
    key = found[0][0].lower() if found else ""
    scores = [float(number) for word, number in found if word.lower() == key]
    return [ranking_of(scores, _NAME_OF_KEY[key])] if len(scores) > 1 else []


def has_document_certainty(value: Any, depth: int = 0) -> bool:
    """Whether a `certainty` is a document's, which a classifier's reader would take for its own."""
    if isinstance(value, dict):
        fields = fields_of(value)
        if "certainty" in _flattened(fields) and _is_stored_document(fields):
            return True
    return any(search_inside(value, "", depth, lambda v, _: [has_document_certainty(v, depth + 1)]))


def _is_stored_document(fields: dict[str, Any]) -> bool:
    has_content = first_key(fields, ("additional", "properties", *_DOCUMENT_KEYS))
    return bool(has_content and not first_key(fields, words.LABEL_KEYS))


def ranking_of(
    values: Sequence[Any], name: ScoreName = "score", ids: Sequence[Any] = ()
) -> SearchScores:
    """The scores without an index's padding. One missing score leaves the others no meaning."""
    padded = {place for place, each in enumerate(ids) if each in (-1, "-1")}
    real = [v for place, v in enumerate(values) if place not in padded and not _is_padding(v)]
    scores = numbers_of(real) or ()
    # A filter, or a query that did not ask for scores, gives every hit 0 or 1.
    is_constant = len(scores) > 1 and set(scores) in ({0}, {1})
    return SearchScores(() if is_constant else scores, name)


def _is_padding(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) >= _PADDING


def _parallel_lists(fields: dict[str, Any], expected: bool) -> list[SearchScores]:
    """Scores beside their documents. Chroma and FAISS give one row for each query."""
    if expected and fields.keys() >= {"d", "i"}:
        fields = {"distances": fields["d"], "ids": fields["i"]}
    key = first_key(fields, [name for name in _NAME_OF_LIST if fields.get(name)])
    if key is None or not (expected or first_key(fields, _HIT_LISTS)):
        return []
    # FAISS and hnswlib call their ids labels.
    if key != "distances" and first_key(fields, words.LABEL_LISTS):
        return []
    ids = _rows(fields.get(first_key(fields, (*_ID_LISTS, "labels")) or ""))
    return _rankings_of_rows(_rows(fields[key]), _NAME_OF_LIST[key], ids)


def _rankings_of_rows(
    rows: list[list[Any]], name: ScoreName, ids: list[list[Any]]
) -> list[SearchScores]:
    return [
        ranking_of(row, name, ids[place] if place < len(ids) else ())
        for place, row in enumerate(rows)
        if row and not isinstance(row[0], dict | list)
    ]


def _rows(value: Any) -> list[list[Any]]:
    value = decoded(value)
    if not isinstance(value, list) or not value:
        return []
    return value if all(isinstance(row, list) for row in value) else [value]


def _hits(items: list[Any], expected: bool) -> list[SearchScores]:
    if isinstance(items[0], list):
        return _pairs(items, expected) or (_distances_and_ids(items) if expected else [])
    if not isinstance(items[0], dict):
        return []
    fields = fields_of(items[0])
    head = _flattened(fields)
    keys = [key for key in _NAME_OF_KEY if key in head and _is_document(fields, key, expected)]
    if not keys:
        return []
    rows = [_flattened(fields_of(item)) if isinstance(item, dict) else {} for item in items]
    ids = [row.get("id") for row in rows]
    # A client may fill in every kind of score, with null or 0 for those that the query lacks.
    for key in keys:
        ranking = ranking_of([row.get(key) for row in rows], _NAME_OF_KEY[key], ids)
        if ranking.scores:
            return [] if _are_ratings(ranking.scores, key, fields, expected) else [ranking]
    is_null = head[keys[0]] is None and first_key(fields, _DOCUMENT_KEYS)
    return [SearchScores(())] if expected or is_null else []


def _are_ratings(scores: Sequence[float], key: str, fields: dict[str, Any], expected: bool) -> bool:
    """Points and votes are whole numbers, and stars have one decimal."""
    are_stars = key == "score" and 1 < max(scores) <= 10 and all(round(s, 1) == s for s in scores)
    are_points = all(score.is_integer() for score in scores)
    if not expected:
        return are_stars or are_points
    is_place, is_post = first_key(fields, _PLACE_KEYS), first_key(fields, ("url", "link"))
    is_rated = (are_stars and is_place) or (are_points and is_post)
    return bool(is_rated and not first_key(fields, _DOCUMENT_KEYS))


def _is_document(fields: dict[str, Any], key: str, expected: bool) -> bool:
    has_text = first_key(fields, _DOCUMENT_KEYS) is not None
    if key in _CONFIDENCES:
        if key == "certainty" and _is_stored_document(fields):
            return True
        # Any other confidence in a document's metadata is a fact about the document.
        if key not in fields:
            return False
        is_hit = has_text or first_key(fields, (*_HIT_KEYS, "answer"))
        return expected and bool(is_hit) and not first_key(fields, _CLASS_KEYS)
    # A distance to a shop is not a distance between embeddings.
    is_passage = expected and has_text
    if key in ("distance", "dist") and first_key(fields, _PLACE_KEYS) and not is_passage:
        return key not in fields
    # The score of a post or a film is its rating. A similarity is a fraction.
    fraction = isinstance(fields.get(key), float) and abs(fields[key]) < 1
    if key == "score" and key in fields and first_key(fields, _POST_KEYS) and not fraction:
        return False
    if has_text:
        return expected or first_key(fields, _CLASS_KEYS) is None
    if key not in _VAGUE_KEYS or first_key(fields, (*_STORED_KEYS, "properties")):
        return key not in _VAGUE_KEYS or "geometry" not in fields
    if expected:
        scored = fraction and key == "score" and not first_key(fields, ("label", "class"))
        return scored or len(fields) == 1 or first_key(fields, _HIT_KEYS) is not None
    # Nothing but an id and a fraction is how vector stores answer.
    return fraction and len(fields) > 1 and all(name in (key, *_HIT_KEYS) for name in fields)


def _flattened(fields: dict[str, Any]) -> dict[str, Any]:
    """LangChain and Weaviate keep the score among a document's metadata."""
    for key in ("metadata", "meta", "additional"):
        if key in fields and isinstance(inner := decoded(fields[key]), dict):
            fields = fields | {k: v for k, v in fields_of(inner).items() if fields.get(k) is None}
    return fields


def _pairs(items: list[Any], expected: bool) -> list[SearchScores]:
    """(document, score), as LangChain's `similarity_search_with_score` gives."""
    for item in items:
        if not (isinstance(item, list) and len(item) == 2 and isinstance(item[0], dict | str)):
            return []
        if not (expected or (isinstance(item[0], dict) and first_key(item[0], _DOCUMENT_KEYS))):
            return []
    values = [item[1] for item in items]
    ranking = ranking_of(values, ids=[item[0] for item in items])
    return [ranking] if ranking.scores or all(value in (None, 0, 1) for value in values) else []


def _distances_and_ids(items: list[Any]) -> list[SearchScores]:
    """What FAISS's `search` returns: a row of distances and a row of ids for each query."""
    if len(items) != 2:
        return []
    distances, ids = _rows(items[0]), _rows(items[1])
    is_pair = distances and [len(row) for row in distances] == [len(row) for row in ids]
    if is_pair and {*map(type, distances[0])} == {float} and {*map(type, ids[0])} == {int}:
        return _rankings_of_rows(distances, "distance", ids)
    return []


def _unscored(items: list[Any], key: str, expected: bool) -> list[SearchScores]:
    first = items[0]
    if isinstance(first, str):
        is_passage = expected and key in ("", "results", "result") and len(first) > _PASSAGE_LENGTH
        is_document = key in _DOCUMENT_LISTS or (is_passage and " " in first)
    elif isinstance(first, dict):
        fields = fields_of(first)
        has_text = first_key(fields, _DOCUMENT_KEYS) is not None
        is_stored = first_key(fields, (*_STORED_KEYS, "metadata")) is not None
        is_document = (
            "page_content" in fields
            or "_source" in first
            or (key in _DOCUMENT_LISTS and has_text)
            or (expected and has_text and fields.keys().isdisjoint(_POST_KEYS))
            or (expected and is_stored and (key in _HIT_LISTS or "additional" in fields))
        )
    else:
        is_document = False
    return [SearchScores(())] if is_document else []
