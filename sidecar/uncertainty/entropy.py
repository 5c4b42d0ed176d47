"""The bare formulas, in nats."""

import math
from collections.abc import Collection, Sequence

_SQRT_2 = math.sqrt(2)
# Wider than this many bins, the closed form is within 1e-6 of the sum over bins.
_WIDE = 8.0


def entropy(weights: Collection[float]) -> float:
    """-sum(p ln p), where p is each weight's share of their sum."""
    total = sum(weights)
    shares = [weight / total for weight in weights if weight > 0]
    return max(0.0, -sum([share * math.log(share) for share in shares if share > 0]))


def binary_entropy(probability: float) -> float:
    return entropy((probability, 1 - probability))


def softmax(values: Sequence[float], temperature: float = 1.0) -> list[float]:
    top = max(values)
    weights = [math.exp((value - top) / temperature) for value in values]
    total = sum(weights)
    return [weight / total for weight in weights]


def binned_normal_entropy(std: float, resolution: float) -> float:
    """The entropy of a normal variable rounded to steps of `resolution` around its mean.

    Unlike differential entropy it has no unit and is never negative, so it can join a sum.
    """
    width = std / resolution
    if width > _WIDE:
        rounding = math.log1p(1 / (12 * width * width))
        return math.log(std) - math.log(resolution) + (math.log(math.tau) + 1 + rounding) / 2
    if width == 0:
        return 0.0
    edges = [math.erf((step + 0.5) / width / _SQRT_2) for step in range(int(8 * width) + 2)]
    side = [(edges[step + 1] - edges[step]) / 2 for step in range(len(edges) - 1)]
    return entropy([edges[0], *side, *side])
