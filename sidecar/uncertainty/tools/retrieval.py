"""A retriever as a distribution over its documents: a softmax over the top scores."""

from collections.abc import Sequence

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import entropy, softmax
from sidecar.uncertainty.tools.choices import reading_of_choices
from sidecar.uncertainty.tools.scales import SearchScores, is_unanimous, likely_scales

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
