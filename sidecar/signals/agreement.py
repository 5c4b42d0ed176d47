"""Compares a run with those of similar past requests, which stand in for paraphrases."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from sidecar.domain.past_run import Neighbour, RunSketch

T = TypeVar("T", bound=Hashable)

MIN_SIMILARITY = 0.3
MIN_NEIGHBOURS = 2
POWER = 3  # How steeply a run's weight falls with its similarity.
PRIOR = 0.5  # Where the others agree on little, lacking it all counts for little.


def similar(neighbours: Sequence[Neighbour]) -> list[Neighbour]:
    """None of them, unless enough are near."""
    near = [each for each in neighbours if each.similarity >= MIN_SIMILARITY]
    return near if len(near) >= MIN_NEIGHBOURS else []


def shares(near: Sequence[Neighbour], parts: Callable[[RunSketch], Iterable[T]]) -> dict[T, float]:
    """The share of the runs that have each part. The nearest count most."""
    weights = [(each.similarity / near[0].similarity) ** POWER for each in near]
    total = sum(weights)
    found: dict[T, float] = {}
    for each, weight in zip(near, weights, strict=True):
        weight /= total
        for part in parts(each.sketch):
            found[part] = found.get(part, 0.0) + weight
    return found


def missed(own: Iterable[T], usual: dict[T, float]) -> float:
    """How much of what the others agree on this run lacks, from 0 to 1."""
    agreed = sum(share * share for share in usual.values())
    kept = sum(usual.get(part, 0.0) ** 2 for part in own)
    return max(agreed - kept, 0.0) / (agreed + PRIOR)
