"""A regression as a normal distribution, counted in steps of the resolution that matters."""

import math
from statistics import NormalDist
from typing import Any

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import binned_normal_entropy
from sidecar.uncertainty.tools.choices import reading_of_choices
from sidecar.uncertainty.tools.values import (
    at_path,
    fields_of,
    first_key,
    number_of,
    numbers_of,
)

ESTIMATES = ("prediction", "predicted", "predicted_value", "estimate", "forecast", "yhat")
_STDS = ("std", "stddev", "std_dev", "stdev", "sd", "sigma", "standard_deviation")
_INTERVALS = ("interval", "prediction_interval", "confidence_interval", "credible_interval", "ci")
_ENDS = (
    *(("low", "high"), ("lower", "upper"), ("lower_bound", "upper_bound"), ("lo", "hi")),
    *(("ci_lower", "ci_upper"), ("ci_low", "ci_high"), ("yhat_lower", "yhat_upper")),
)
_NO_RESOLUTION = (
    "it is a regression: set resolution, the least difference that matters, in its [tools] section"
)
_NO_SPREAD = (
    "its result has no standard deviation or interval: set std or interval in its [tools] section"
)


def looks_like_a_regression(result: Any, settings: ToolSettings) -> bool:
    if not isinstance(result, dict):
        return False
    fields = fields_of(result)
    estimate = fields.get(first_key(fields, ESTIMATES) or "")
    return number_of(estimate) is not None and _stated_std(fields, settings.coverage) is not None


def read_regression(result: Any, settings: ToolSettings) -> ToolReading:
    if settings.resolution is None:
        return ToolReading("regression", None, _NO_RESOLUTION)
    std = _std(result, settings)
    if std is None or std < 0:
        return ToolReading("regression", None, _NO_SPREAD)
    in_its_step = math.erf(settings.resolution / std / math.sqrt(8)) if std else 1.0
    entropy = binned_normal_entropy(std, settings.resolution)
    return reading_of_choices("regression", [(entropy, in_its_step)])


def _std(result: Any, settings: ToolSettings) -> float | None:
    if isinstance(settings.std, str):
        return number_of(at_path(result, settings.std))
    if settings.std is not None:
        return settings.std
    if settings.interval:
        return _std_of_interval(at_path(result, settings.interval), settings.coverage)
    return _stated_std(fields_of(result), settings.coverage) if isinstance(result, dict) else None


def _stated_std(fields: dict[str, Any], coverage: float) -> float | None:
    if key := first_key(fields, _STDS):
        return number_of(fields[key])
    return _std_of_interval(fields.get(first_key(fields, _INTERVALS) or "", fields), coverage)


def _std_of_interval(interval: Any, coverage: float) -> float | None:
    if isinstance(interval, dict):
        fields = fields_of(interval)
        interval = next(([fields[a], fields.get(b)] for a, b in _ENDS if a in fields), None)
    ends = numbers_of(interval) if isinstance(interval, list) and len(interval) == 2 else None
    if ends is None:
        return None
    return abs(ends[1] - ends[0]) / (-2 * NormalDist().inv_cdf((1 - coverage) / 2))
