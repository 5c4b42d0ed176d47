"""A retriever as a distribution over its documents: a softmax over the top scores."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import entropy, softmax
from sidecar.uncertainty.tools.choices import reading_of_choices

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
TOP = 5
_COSINE_TEMPERATURE = 0.05
# For scores with no natural unit, as a share of the largest: about the same sharpness as cosines.
_RELATIVE_TEMPERATURE = 0.1
# Two readings of one list that differ by less than this tell the same story.
_SAME_ENTROPY = 0.1
_CLEAR_WINNER = 0.8

_EITHER_WAY = (
    "its scores are in worst-first order for their name, so they may be distances or "
    "similarities: set scale in its [tools] section"
)
_ONLY_RANKS = (
    "its scores are fused ranks, which agree on the best document and do not say by how much: "
    "return the similarities or a reranker's scores"
)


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


def read_rankings(rankings: Sequence[SearchScores], settings: ToolSettings) -> ToolReading:
    scores = tuple(score for ranking in rankings for score in ranking.scores)
    choices, scales = [], []
    for ranking in rankings:
        candidates = (settings.scale,) if settings.scale else likely_scales(ranking)
        weights = [_weights(ranking.scores, scale, settings) for scale in candidates]
        entropies = [entropy(each) for each in weights]
        top = weights[0][0] / sum(weights[0])
        if max(entropies) - min(entropies) > _SAME_ENTROPY:
            return ToolReading("unknown", None, _EITHER_WAY, scores=scores)
        if candidates[0] == "fused" and top < _CLEAR_WINNER and is_unanimous(ranking.scores):
            return ToolReading("unknown", None, _ONLY_RANKS, scores=scores)
        choices.append((entropies[0], top))
        scales.append(candidates[0])
    return reading_of_choices(
        "retrieval", choices, scores=scores, scale=scales[0], searches=len(rankings)
    )


def document_weights(reading: ToolReading, settings: ToolSettings) -> dict[int, float]:
    """The probability of each top document of one search, by its place in the result."""
    scores = reading.scores or ()
    weights = _weights(scores, reading.scale, settings)
    sign = -1 if reading.scale == "distance" else 1
    best_first = sorted(range(len(scores)), key=lambda index: -sign * scores[index])
    return {index: each / sum(weights) for index, each in zip(best_first, weights, strict=False)}


def _weights(scores: Sequence[float], scale: str | None, settings: ToolSettings) -> Sequence[float]:
    sign = -1 if scale == "distance" else 1
    top = sorted((sign * score for score in scores), reverse=True)[:TOP]
    if scale in ("probability", "percent") and min(top) >= 0 and top[0] > 0:
        power = 1 / (settings.temperature or 1)
        return [(score / top[0]) ** power for score in top]
    return softmax(top, settings.temperature or _default_temperature(top, scale))


def _default_temperature(top: Sequence[float], scale: str | None) -> float:
    if scale == "logit":
        return 1.0
    largest = max(map(abs, top))
    # A cosine distance is one minus a cosine, and so reaches 2.
    bound = 2 if scale == "distance" else 1
    if scale == "cosine" or (scale not in ("bm25", "fused") and largest <= bound + 1e-3):
        return _COSINE_TEMPERATURE
    return _RELATIVE_TEMPERATURE * largest or _COSINE_TEMPERATURE
