"""Decides what kind each tool is, and adds up their entropies."""

from collections.abc import Mapping, Sequence
from typing import Any

from sidecar.config.tools import ToolSettings
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import ToolUse, Turn
from sidecar.domain.values import digest
from sidecar.uncertainty.estimate import Estimate, missing
from sidecar.uncertainty.tools.classifier import find_predictions
from sidecar.uncertainty.tools.distribution import Prediction, read_accuracy, read_predictions
from sidecar.uncertainty.tools.regression import looks_like_a_regression, read_regression
from sidecar.uncertainty.tools.retrieval import (
    Ranking,
    find_rankings,
    read_rankings,
    sounds_like_a_retriever,
)
from sidecar.uncertainty.tools.shapes import confidence_in_text, stated_label
from sidecar.uncertainty.tools.values import at_path, decoded, numbers_of
from sidecar.uncertainty.tools.vocabulary import tool_hint

_DEFAULTS = ToolSettings()
_CERTAIN = ToolReading("deterministic", 0.0)
_FAILED = "it failed, and so gave no result"
_CUT = "its result was cut: raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT, or use sidecar.sdk"
_HIDDEN = "its result is not recorded: switch on content capture, or use sidecar.sdk"
_NO_SCORES = (
    "its documents have no scores: return them, put them in each document's metadata, "
    "or attach them with sidecar.sdk"
)
_NO_PROBABILITIES = (
    "its result has no probabilities: return them, or set path or accuracy in its [tools] section"
)


def read_tools(turn: Turn, tools: Mapping[str, ToolSettings]) -> tuple[ToolReading, ...]:
    return tuple([read_tool(use, settings_of(use, tools)) for use in turn.tools])


def settings_mark(turn: Turn, tools: Mapping[str, ToolSettings]) -> str:
    """A suffix for methods. Other settings give another scale, which calibration must not pool."""
    applied = {settings_of(use, tools) for use in turn.tools} - {_DEFAULTS} if tools else ()
    written = sorted(each.model_dump_json(exclude_defaults=True) for each in applied)
    return f"+set_{digest(written)[:6]}" if written else ""


def settings_of(use: ToolUse, tools: Mapping[str, ToolSettings]) -> ToolSettings:
    # Names that come from SIDECAR_TOOLS__ variables are in lower case.
    return tools.get(use.name) or tools.get(use.name.lower(), _DEFAULTS)


def tool_entropy(turn: Turn, readings: Sequence[ToolReading]) -> Estimate:
    """The sum over the turn's tools. One unknown term makes the sum unknown."""
    if "tools" in turn.gaps and not _stated_despite_gap(turn, readings):
        return missing(turn.gaps["tools"])
    if not turn.replied and not readings:
        return missing("the turn's spans never came: check the exporter and the Collector")
    total = 0.0
    failed = []
    for use, reading in zip(turn.tools, readings, strict=True):
        if reading.entropy is not None:
            total += reading.entropy
        elif reading.reason == _FAILED:
            failed.append(use.name)
        else:
            return missing(f"{use.name}: {reading.reason}")
    if not failed:
        return Estimate(total, "sum")
    if len(failed) == len(readings):
        return missing(f"{failed[0]}: {_FAILED}")
    names = ", ".join(dict.fromkeys(failed))
    return Estimate(total, "sum", note=f"failed calls are left out: {names}")


def read_tool(use: ToolUse, settings: ToolSettings) -> ToolReading:
    if settings.kind == "deterministic":
        return _CERTAIN
    if settings.kind == "unknown":
        return _unknown("its [tools] section says that its uncertainty is unknown")
    if declared := _declared(use, settings):
        return declared
    if use.error is not None:
        return _unknown(_FAILED)
    if use.result_state == "whole" and use.result is not None:
        return _read_result(use, settings)
    if settings.accuracy:
        return read_accuracy(None, settings.accuracy, settings)
    if isinstance(settings.std, float):
        return read_regression(None, settings)
    return _unknown(_CUT if use.result_state == "cut" else _HIDDEN)


def _stated_despite_gap(turn: Turn, readings: Sequence[ToolReading]) -> bool:
    """Results may stay hidden where the SDK or the settings state each tool's uncertainty."""
    has_hidden = any(use.result_state != "whole" or use.result is None for use in turn.tools)
    return turn.replied and has_hidden and all(each.entropy is not None for each in readings)


def _declared(use: ToolUse, settings: ToolSettings) -> ToolReading | None:
    if use.declared_probabilities:
        values = numbers_of(use.declared_probabilities.values()) or []
        scale = "logit" if use.declared_scale in ("logit", "logits") else None
        prediction = Prediction(values, list(use.declared_probabilities), scale)
        return read_predictions([prediction], settings)
    if use.declared_scores:
        scores = numbers_of(use.declared_scores) or ()
        return _retrieval([Ranking(scores, use.declared_scale)], settings)
    return None


def _read_result(use: ToolUse, settings: ToolSettings) -> ToolReading:
    result = at_path(use.result, settings.path) if settings.path else decoded(use.result)
    if result is None:
        return _unknown(f"its result has nothing at {settings.path}: check its [tools] section")
    kind = settings.implied_kind or ("retrieval" if use.retriever else None)
    if kind is None and (settings.path or settings.scale):
        searches = sounds_like_a_retriever(use.name) or find_rankings(result, expected=False)
        kind = "retrieval" if searches else "categorical"
    if kind == "retrieval":
        return _retrieval(_search_rankings(result, is_sure=True), settings)
    if kind == "categorical":
        return _stated_classifier(result, settings)
    if kind == "regression":
        return read_regression(result, settings)
    return _recognised(use.name, result, settings)


def _recognised(tool: str, result: Any, settings: ToolSettings) -> ToolReading:
    hint = tool_hint(tool)
    if not isinstance(result, dict | list):
        is_probability = "proba" in tool.lower() and hint == "likely"
        predictions = find_predictions(result, "stated") if is_probability else []
        if not predictions and hint == "likely" and isinstance(result, str):
            predictions = confidence_in_text(result)
        return read_predictions(predictions, settings) if predictions else _CERTAIN
    searches = sounds_like_a_retriever(tool)
    rankings = _search_rankings(result, is_sure=False) if searches else []
    if not rankings:
        if predictions := find_predictions(result, hint):
            return read_predictions(predictions, settings)
        rankings = [] if searches else find_rankings(result, expected=False)
    if rankings:
        return _retrieval(rankings, settings)
    return (
        read_regression(result, settings) if looks_like_a_regression(result, settings) else _CERTAIN
    )


def _stated_classifier(result: Any, settings: ToolSettings) -> ToolReading:
    # With a known accuracy, a bare number is the label.
    if settings.accuracy:
        predictions = find_predictions(result, "likely")
        if not predictions:
            return read_accuracy(stated_label(result), settings.accuracy, settings)
    else:
        predictions = find_predictions(result, "stated")
    if not predictions and isinstance(result, str):
        predictions = confidence_in_text(result, settings.labels)
    return read_predictions(predictions, settings) if predictions else _unknown(_NO_PROBABILITIES)


def _search_rankings(result: Any, is_sure: bool) -> list[Ranking]:
    """Bare numbers are scores too. From a tool that may not be a retriever, only fractions are."""
    if rankings := find_rankings(result, expected=True):
        return rankings
    values = result.values() if isinstance(result, dict) else result
    scores = numbers_of(values) if isinstance(result, dict | list) else None
    if scores and (is_sure or (len(scores) > 1 and all(0 < score < 1 for score in scores))):
        return [Ranking(scores)]
    return []


def _retrieval(rankings: Sequence[Ranking], settings: ToolSettings) -> ToolReading:
    if rankings and all(ranking.scores for ranking in rankings):
        return read_rankings(rankings, settings)
    return _unknown(_NO_SCORES)


def _unknown(reason: str) -> ToolReading:
    return ToolReading("unknown", None, reason)
