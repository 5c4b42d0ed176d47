"""A retriever as a distribution over its documents: a softmax over the top scores."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import Struct

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import entropy, softmax
from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.values import (
    decoded,
    fields_of,
    first_key,
    numbers_of,
    search_inside,
    snake,
)

TOP = 5
_COSINE_TEMPERATURE = 0.05
# For scores with no natural unit, as a share of the largest: about the same sharpness as cosines.
_RELATIVE_TEMPERATURE = 0.1

# In order of preference: a reranker has the last word.
_SCALE_OF_KEY: dict[str, str | None] = {
    **dict.fromkeys(("rerank_score", "reranker_score", "search_reranker_score", "relevance_score")),
    **dict.fromkeys(("score", "similarity", "similarity_score", "search_score", "relevance")),
    **dict.fromkeys(("cosine", "cosine_similarity", "cosine_score", "vector_score")),
    **dict.fromkeys(("match_score", "sim")),
    **dict.fromkeys(("bm25", "bm25_score", "rrf_score"), "bm25"),
    **dict.fromkeys(("distance", "cosine_distance", "l2_distance", "vector_distance"), "distance"),
}
_SCALE_OF_LIST = {"scores": None, "similarities": None, "distances": "distance"}
_SCALE_ALIASES = {"l2": "distance", "euclidean": "distance", "logits": "logit"}
_DOCUMENT_KEYS = (
    *("page_content", "content", "text", "document", "doc", "chunk", "passage", "snippet", "node"),
    *("doc_id", "document_id", "chunk_id", "corpus_id", "docid", "excerpt"),
)
# What vector stores call the data that they keep with a vector.
_STORED_KEYS = ("payload", "entity", "additional")
_HIT_KEYS = ("id", "title", "url", "source", "metadata", "payload", "path", "index", "body")
_POST_KEYS = ("author", "user", "rating", "votes", "comments", "year", "price")
_PLACE_KEYS = ("name", "address", "lat", "latitude", "unit", "price")
_DOCUMENT_LISTS = ("documents", "docs", "passages", "chunks", "source_nodes", "contexts")
_HIT_LISTS = (*_DOCUMENT_LISTS, "hits", "matches", "ids", "nodes", "points", "neighbors", "sources")
_RETRIEVER = re.compile(
    r"retriev|search|rerank|vector|similar|knowledge|(?:^|_)(?:rag|kb|docs?|faqs?)(?:_|$)"
)


class Ranking(Struct, frozen=True):
    """The scores of one search. They are empty when its documents have none."""

    scores: Sequence[float]
    scale: str | None = None


@lru_cache(maxsize=1024)
def sounds_like_a_retriever(tool: str) -> bool:
    name = snake(tool)
    return _RETRIEVER.search(name) is not None and "classif" not in name


def find_rankings(value: Any, expected: bool, key: str = "", depth: int = 0) -> list[Ranking]:
    """`expected` says that the tool searches, so that any scored list is its documents."""
    found: list[Ranking] = []
    if isinstance(value, dict):
        found = _parallel_lists(fields_of(value), expected)
    elif isinstance(value, list) and value:
        found = _hits(value, expected or key in _HIT_LISTS) or _unscored(value[0], key, expected)
    if found:
        return found
    found = search_inside(
        value, key, depth, lambda child, name: find_rankings(child, expected, name, depth + 1)
    )
    return [ranking for ranking in found if ranking.scores] or found


def read_rankings(rankings: Sequence[Ranking], settings: ToolSettings) -> ToolReading:
    return ToolReading(
        "retrieval",
        sum(entropy(_weights(ranking, settings)) for ranking in rankings),
        scores=tuple(score for ranking in rankings for score in ranking.scores),
        scale=rankings[0].scale,
        searches=len(rankings),
    )


def document_weights(reading: ToolReading, settings: ToolSettings) -> dict[int, float]:
    """The probability of each top document of one search, by its place in the result."""
    ranking = Ranking(reading.scores or (), reading.scale)
    weights = _weights(ranking, settings)
    sign = -1 if _scale(ranking, settings) == "distance" else 1
    best_first = sorted(range(len(ranking.scores)), key=lambda index: -sign * ranking.scores[index])
    return {index: each / sum(weights) for index, each in zip(best_first, weights, strict=False)}


def _scale(ranking: Ranking, settings: ToolSettings) -> str | None:
    return settings.scale or _SCALE_ALIASES.get(ranking.scale or "", ranking.scale)


def _weights(ranking: Ranking, settings: ToolSettings) -> Sequence[float]:
    scale = _scale(ranking, settings)
    sign = -1 if scale == "distance" else 1
    top = sorted((sign * score for score in ranking.scores), reverse=True)[:TOP]
    if scale in ("probability", "percent") and min(top) >= 0 and top[0] > 0:
        power = 1 / (settings.temperature or 1)
        return [(score / top[0]) ** power for score in top]
    return softmax(top, settings.temperature or _default_temperature(top, scale))


def _default_temperature(top: Sequence[float], scale: str | None) -> float:
    if scale == "logit":
        return 1.0
    largest = max(map(abs, top))
    # A cosine distance is one minus a cosine, and so reaches 2.
    cosine_like = scale != "bm25" and largest <= (2 if scale == "distance" else 1) + 1e-3
    if scale == "cosine" or cosine_like:
        return _COSINE_TEMPERATURE
    return _RELATIVE_TEMPERATURE * largest or _COSINE_TEMPERATURE


def _parallel_lists(fields: dict[str, Any], expected: bool) -> list[Ranking]:
    """Scores beside their documents. Chroma and FAISS give one row for each query."""
    key = first_key(fields, [name for name in _SCALE_OF_LIST if fields.get(name)])
    if key is None or not (expected or first_key(fields, _HIT_LISTS)):
        return []
    scores = decoded(fields[key])
    if not isinstance(scores, list) or not scores or first_key(fields, words.LABEL_LISTS):
        return []
    rows = scores if all(isinstance(row, list) for row in scores) else [scores]
    return [Ranking(row, _SCALE_OF_LIST[key]) for row in map(numbers_of, rows) if row]


def _hits(items: list[Any], expected: bool) -> list[Ranking]:
    if isinstance(items[0], list):
        return _pairs(items, expected)
    if not isinstance(items[0], dict):
        return []
    head = _flattened(items[0])
    key = first_key(head, [name for name in _SCALE_OF_KEY if head.get(name) is not None])
    if key is None or not _is_document(fields_of(items[0]), key, expected):
        return []
    scores = numbers_of([_score_of(item, key) for item in items])
    # Whole numbers from a tool that does not search are points or votes.
    if not expected and scores and all(score.is_integer() for score in scores):
        return []
    return [Ranking(scores or (), _SCALE_OF_KEY[key])]


def _score_of(item: Any, key: str) -> Any:
    if not isinstance(item, dict):
        return None
    score = item.get(key)
    return _flattened(item).get(key) if score is None else score


def _is_document(fields: dict[str, Any], key: str, expected: bool) -> bool:
    # A distance to a shop is not a distance between embeddings.
    if key == "distance" and first_key(fields, _PLACE_KEYS):
        return False
    # The score of a post or a film is its rating. A similarity is a fraction.
    fraction = isinstance(fields.get(key), float) and abs(fields[key]) < 1
    if key == "score" and key in fields and first_key(fields, _POST_KEYS) and not fraction:
        return False
    if first_key(fields, _DOCUMENT_KEYS):
        return expected or first_key(fields, ("label", "sentiment", "class")) is None
    if key not in ("score", "distance") or first_key(fields, _STORED_KEYS):
        return True
    if expected:
        scored = fraction and key == "score" and not first_key(fields, ("label", "class"))
        return scored or len(fields) == 1 or first_key(fields, _HIT_KEYS) is not None
    # Nothing but an id and a fraction is how vector stores answer.
    return fraction and len(fields) > 1 and all(name in (key, *_HIT_KEYS) for name in fields)


def _flattened(item: dict[str, Any]) -> dict[str, Any]:
    """LangChain and Weaviate keep the score among a document's metadata."""
    fields = fields_of(item)
    for key in ("metadata", "meta", "additional"):
        if isinstance(inner := decoded(fields.get(key)), dict):
            fields = fields_of(inner) | {k: v for k, v in fields.items() if v is not None}
    return fields


def _pairs(items: list[Any], expected: bool) -> list[Ranking]:
    """(document, score), as LangChain's `similarity_search_with_score` gives."""
    for item in items:
        if not (isinstance(item, list) and len(item) == 2 and isinstance(item[0], dict | str)):
            return []
        if not (expected or (isinstance(item[0], dict) and first_key(item[0], _DOCUMENT_KEYS))):
            return []
    scores = numbers_of(item[1] for item in items)
    return [Ranking(scores)] if scores else []


def _unscored(first: Any, key: str, expected: bool) -> list[Ranking]:
    fields = fields_of(first) if isinstance(first, dict) else {}
    has_text = first_key(fields, _DOCUMENT_KEYS) is not None
    is_document = (
        "page_content" in fields
        or (key in _DOCUMENT_LISTS and (has_text or isinstance(first, str)))
        or (expected and has_text and fields.keys().isdisjoint(_POST_KEYS))
    )
    return [Ranking(())] if is_document else []
