"""Turns a classifier's numbers into the distribution that they mean."""

import math
from collections.abc import Sequence

from msgspec import Struct

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import binary_entropy, entropy, softmax
from sidecar.uncertainty.tools.choices import (
    chance_all_right,
    known_entropy,
    peak_entropy,
    reading_of_choices,
)

OTHER = "(other)"
MAX_SHOWN = 200
_MAX_LABEL = 200
# Three thirds, written with two decimals, sum to 0.99.
_ROUNDING = 0.0101
_INVALID = (
    "its probabilities are not all numbers from 0 to 1, or percentages: "
    "if they are logits, set scale in its [tools] section"
)


class Prediction(Struct, frozen=True):
    """One output of a classifier, as written. `values` is empty when they are not numbers."""

    values: Sequence[float]
    labels: Sequence[str] | None = None
    scale: str | None = None  # "logit" or "logprob"; None for probabilities or percentages.
    chosen: bool = False  # Its one value is the confidence in the label that the tool gave.


def sums_to(values: Sequence[float], whole: float) -> bool:
    """Whether values are the parts of a whole, but for rounding."""
    excess = sum(values) / whole - 1
    return min(values, default=0) >= 0 and -_ROUNDING <= excess <= _excess_allowed(len(values))


def read_predictions(predictions: Sequence[Prediction], settings: ToolSettings) -> ToolReading:
    """The entropies of several predictions add up. The first one's distribution is shown."""
    readings = [_read(prediction, settings) for prediction in predictions]
    if any(reading.entropy is None for reading in readings):
        return ToolReading("unknown", None, _INVALID)
    if len(readings) == 1:
        return readings[0]
    return ToolReading(
        "categorical",
        known_entropy(readings),
        distribution=readings[0].distribution,
        chance_right=chance_all_right(readings),
        peak_entropy=max(map(peak_entropy, readings)),
    )


def read_accuracy(label: str | None, accuracy: float, settings: ToolSettings) -> ToolReading:
    """The label is right with that probability, and the other classes share the rest evenly."""
    others = (settings.classes or max(len(settings.labels), 2)) - 1
    value = binary_entropy(accuracy) + (1 - accuracy) * math.log(others)
    if label is None:
        return reading_of_choices("categorical", [(value, accuracy)])
    rest = [name for name in settings.labels if name != label]
    rest = rest if len(rest) == others else [OTHER]
    shares = {label[:_MAX_LABEL]: accuracy} | dict.fromkeys(rest, (1 - accuracy) / len(rest))
    return reading_of_choices("categorical", [(value, accuracy)], distribution=shares)


def _read(prediction: Prediction, settings: ToolSettings) -> ToolReading:
    shares = _shares(prediction, settings) if prediction.values else None
    if shares is None:
        return ToolReading("unknown", None)
    labels = prediction.labels or _positions(len(shares), settings)
    total = sum(shares)
    repeated = len(set(labels)) < len(labels)
    if repeated or total > 1 + _excess_allowed(len(shares)):
        # Labels that do not exclude one another: each is a yes or no of its own.
        shares = [_tempered([share, 1 - share], settings)[0] for share in shares]
        choices = [(binary_entropy(share), max(share, 1 - share)) for share in shares]
        return reading_of_choices("categorical", choices, distribution=_ranked(labels, shares))
    has_rest = total < 1 - (_ROUNDING if len(shares) > 1 else 0)
    shares = [*shares, 1 - total] if has_rest else [share / total for share in shares]
    shares = _tempered(shares, settings)
    shown = _ranked(labels, shares) | ({OTHER: shares[-1]} if has_rest else {})
    top = next(iter(shown.values())) if len(shares) > 2 else None
    choice = (entropy(shares), shares[0] if prediction.chosen else max(shares))
    return reading_of_choices("categorical", [choice], distribution=shown, confidence=top)


def _shares(prediction: Prediction, settings: ToolSettings) -> Sequence[float] | None:
    values, scale = prediction.values, settings.scale or prediction.scale
    if scale == "logprob" and max(values) <= 0:
        return [math.exp(value) for value in values]
    if scale in ("logit", "logprob"):
        return softmax(values) if len(values) > 1 else softmax([values[0], 0.0])[:1]
    top = max(values)
    if min(values) < 0 or (top == 0 and len(values) > 1):
        return None
    if scale == "percent" or (scale is None and top > 1 + 1e-6):
        return [value / 100 for value in values] if top <= 100 else None
    return [min(value, 1.0) for value in values] if top <= 1 + 1e-6 else None


def _tempered(shares: Sequence[float], settings: ToolSettings) -> Sequence[float]:
    if settings.temperature is None:
        return shares
    logits = [math.log(share) if share > 0 else -math.inf for share in shares]
    return softmax(logits, settings.temperature)


def _excess_allowed(count: int) -> float:
    return min(0.05, max(_ROUNDING, 0.005 * count))


def _positions(count: int, settings: ToolSettings) -> Sequence[str]:
    if len(settings.labels) == count:
        return settings.labels
    # A lone probability is that of the positive class, which comes second.
    if count == 1:
        return settings.labels[1:] if len(settings.labels) == 2 else ["1"]
    return [str(index) for index in range(count)]


def _ranked(labels: Sequence[str], shares: Sequence[float]) -> dict[str, float]:
    ranked: dict[str, float] = {}
    for label, share in sorted(zip(labels, shares, strict=False), key=lambda pair: -pair[1]):
        if len(ranked) < MAX_SHOWN:
            ranked.setdefault(label[:_MAX_LABEL], share)
    return ranked
