"""Several independent choices, such as rows, searches or calls, and the chance that one is wrong.

Their entropies add up, as published. That sum grows much faster than the chance of an error:
eleven choices that are each 99% sure have the entropy of one that is 69% sure.
"""

import math
from collections.abc import Sequence
from typing import Any

from sidecar.domain.scores import ToolKind, ToolReading
from sidecar.uncertainty.entropy import binary_entropy

Choice = tuple[float, float]  # Its entropy, and the probability of the outcome that was given.

_LEAST_CHANCE = 1e-12


def reading_of_choices(kind: ToolKind, choices: Sequence[Choice], **fields: Any) -> ToolReading:
    entropies = [each for each, _ in choices]
    return ToolReading(
        kind,
        sum(entropies),
        chance_right=math.prod(chance for _, chance in choices),
        peak_entropy=max(entropies) if len(choices) > 1 else None,
        **fields,
    )


def known_entropy(readings: Sequence[ToolReading]) -> float:
    """The sum over the tools that could be read: a lower bound on the turn's tool entropy."""
    return math.fsum([reading.entropy or 0.0 for reading in readings])


def chance_all_right(readings: Sequence[ToolReading]) -> float | None:
    """None when a tool has doubt and does not say how likely its outcome is."""
    chance = 1.0
    for reading in readings:
        if reading.chance_right is not None:
            chance *= reading.chance_right
        elif reading.entropy:
            return None
    return chance


def entropy_of_an_error(readings: Sequence[ToolReading]) -> float:
    """The entropy of one yes-or-no choice that errs as often as any of these does.

    It is never less than the entropy of the most doubtful choice, so one choice keeps its own.
    """
    chance = chance_all_right(readings)
    if chance is None:
        return known_entropy(readings)
    if chance == 1:
        return 0.0
    # Below even odds a binary entropy would fall again. The surprise takes over where they meet.
    together = binary_entropy(chance) if chance > 0.5 else -math.log(max(chance, _LEAST_CHANCE))
    return max(together, *map(peak_entropy, readings))


def peak_entropy(reading: ToolReading) -> float:
    return (reading.entropy or 0.0) if reading.peak_entropy is None else reading.peak_entropy
