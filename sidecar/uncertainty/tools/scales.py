"""Works out what a retriever's scores are. Stores name them loosely, and list the best first."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

# What the key of a score suggests. A "score" may be anything; a reranker's is never a distance.
ScoreName = Literal["score", "similarity", "reranker", "bm25", "fused", "distance"]

_ALIASES = {"l2": "distance", "euclidean": "distance", "logits": "logit"}
# Reciprocal rank fusion gives 1 / (k + rank) for each ranker. These are the usual k + first rank.
_FIRST_PLACES = (61, 60, 51)
_MOST_RANKERS = 8
# Three rankers' first places. The best cosine of a search is never this small.
_FUSED_AT_MOST = 0.0501
# Ranks give scores of one magnitude, and a reranker's probabilities of many.
_FUSED_SPREAD = 20


class SearchScores(Struct, frozen=True):
    """The scores of one search. They are empty when its documents have none."""

    scores: Sequence[float]
    name: ScoreName = "score"
    stated: str | None = None  # The scale that the app gave.


def likely_scales(ranking: SearchScores) -> tuple[str | None, ...]:
    """The scales that fit, likeliest first. None is a similarity of no stated range."""
    scores, name = ranking.scores, ranking.name
    if ranking.stated:
        return (_ALIASES.get(ranking.stated, ranking.stated),)
    # Two scores in an odd order are too little to overrule their name.
    are_several = len(scores) > 2
    if name == "distance":
        if not (are_several and _ascends(scores[::-1])):
            return ("distance",)
        # FAISS and Milvus call an inner product a distance too.
        return (None,) if max(map(abs, scores)) <= 1.001 else ("distance", None)
    if _ascends(scores):
        # SQLite's BM25 and pgvector's inner product are negated, so that the lowest is the best.
        if (name == "score" and scores[0] >= 0) or (name in ("score", "bm25") and scores[-1] < 0):
            return ("distance",)
        if name == "similarity" and are_several and scores[0] >= 0:
            return (None, "distance")
    if name == "fused" or (name in ("score", "similarity") and _are_fused(scores)):
        return ("fused",)
    return ("bm25" if name == "bm25" else None,)


def is_unanimous(scores: Sequence[float]) -> bool:
    """Whether fused scores show that every ranker put the same document first."""
    best, *others = sorted(scores, reverse=True)
    return best not in others and _is_all_first_places(best)


def _ascends(scores: Sequence[float]) -> bool:
    return scores[0] < scores[-1] and all(a <= b for a, b in pairwise(scores))


def _are_fused(scores: Sequence[float]) -> bool:
    best = max(scores)
    if len(scores) < 2 or not 0 < best < _FUSED_SPREAD * min(sorted(scores)[-5:]):
        return False
    return best <= _FUSED_AT_MOST or (round(best, 3) != best and _is_all_first_places(best))


def _is_all_first_places(score: float) -> bool:
    decimals = next((places for places in (3, 4) if round(score, places) == score), 5)
    return any(
        abs(score - rankers / place) <= 0.51 * 10**-decimals
        for place in _FIRST_PLACES
        for rankers in range(1, _MOST_RANKERS + 1)
    )
