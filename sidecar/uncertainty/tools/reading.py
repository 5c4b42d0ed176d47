"""Decides what kind each tool is, and adds up their entropies."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from sidecar.config.tools import ToolSettings
from sidecar.domain.ids import digest
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import ToolUse, Turn
from sidecar.uncertainty.estimate import ScoreValue
from sidecar.uncertainty.tools.choices import chance_all_right, entropy_of_an_error, known_entropy
from sidecar.uncertainty.tools.classifier import find_predictions
from sidecar.uncertainty.tools.distribution import Prediction, read_accuracy, read_predictions
from sidecar.uncertainty.tools.failure import failure_of
from sidecar.uncertainty.tools.hits import (
    find_rankings,
    has_document_certainty,
    ranking_of,
    rankings_in_text,
    sounds_like_a_retriever,
)
from sidecar.uncertainty.tools.plain import is_plain
from sidecar.uncertainty.tools.regression import looks_like_a_regression, read_regression
from sidecar.uncertainty.tools.retrieval import SearchScores, read_rankings
from sidecar.uncertainty.tools.shapes import confidence_in_text, stated_label
from sidecar.uncertainty.tools.unnamed import (
    are_shares_of_classes,
    is_in_percent,
    may_be_a_distribution,
)
from sidecar.uncertainty.tools.values import at_path, decoded, numbers_of
from sidecar.uncertainty.tools.vocabulary import is_about_weather, only_looks_up, tool_hint

_DEFAULTS = ToolSettings()
_CERTAIN = ToolReading("deterministic", 0.0)
_WORTH_A_NOTE = 0.05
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
_UNNAMED = (
    "its numbers may be the probabilities of classes, and no known name says so: "
    'set kind to "categorical" or "deterministic" in its [tools] section'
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


def tool_entropy(turn: Turn, readings: Sequence[ToolReading]) -> ScoreValue:
    """The sum over the turn's tools. One unknown term makes the sum unknown."""
    total = known_entropy(readings)
    if reason := _why_unknown(turn, readings):
        bound = f"the tools that could be read give at least {total:.2f}, which the flag counts"
        return ScoreValue(reason=reason, note=bound if total >= _WORTH_A_NOTE else None)
    notes = []
    failed = [use.name for use, each in zip(turn.tools, readings, strict=True) if each.reason]
    if failed:
        notes.append(f"failed calls are left out: {', '.join(dict.fromkeys(failed))}")
    if abs(total - entropy_of_an_error(readings)) >= _WORTH_A_NOTE:
        chance = 1 - (chance_all_right(readings) or 0.0)
        notes.append(f"the default flag follows the chance that a tool is wrong: {chance:.0%}")
    return ScoreValue(total, "sum", note="; ".join(notes) or None)


def _why_unknown(turn: Turn, readings: Sequence[ToolReading]) -> str | None:
    if "tools" in turn.gaps and not _stated_despite_gap(turn, readings):
        return turn.gaps["tools"]
    if not turn.replied and not readings:
        return "the turn's spans never came: check the exporter and the Collector"
    for use, reading in zip(turn.tools, readings, strict=True):
        if reading.entropy is None and reading.reason != _FAILED:
            return f"{use.name}: {reading.reason}"
    if readings and all(reading.entropy is None for reading in readings):
        return f"{turn.tools[0].name}: {_FAILED}"
    return None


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
        reading = _read_result(use, settings)
        # `{"ok": false, "confidence": 0.51}` is a verdict, and its doubt must not be lost.
        has_numbers = (reading.distribution or reading.scores) and not settings.accuracy
        return reading if has_numbers or failure_of(use) is None else _unknown(_FAILED)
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
        ranking = replace(ranking_of(use.declared_scores), stated=use.declared_scale)
        return _retrieval([ranking], settings)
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
        return _retrieval(_search_rankings(use.name, result, is_sure=True), settings)
    if kind == "categorical":
        return _stated_classifier(result, settings)
    if kind == "regression":
        return read_regression(result, settings)
    return _recognised(use.name, result, settings)


def _recognised(tool: str, result: Any, settings: ToolSettings) -> ToolReading:
    searches = sounds_like_a_retriever(tool)
    if searches and (rankings := _search_rankings(tool, result, is_sure=False)):
        return _retrieval(rankings, settings)
    hint = tool_hint(tool)
    if not isinstance(result, dict | list):
        is_probability = "proba" in tool.lower() and hint == "likely"
        predictions = find_predictions(result, "stated") if is_probability else []
        if not predictions and hint == "likely" and isinstance(result, str):
            predictions = confidence_in_text(result)
        return read_predictions(predictions, settings) if predictions else _CERTAIN
    if are_shares_of_classes(result) and (hint == "neutral" or only_looks_up(tool)):
        # Whole numbers that make 100 may also be counts, of reviews or of answers.
        if is_in_percent(result):
            return _unknown(_UNNAMED)
        hint = "neutral"
    if hint != "likely" and is_plain(result):
        return _CERTAIN
    predictions = [] if is_about_weather(tool) else find_predictions(result, hint)
    may_rank = not predictions or (hint != "likely" and has_document_certainty(result))
    if may_rank and not searches and (rankings := find_rankings(result, expected=False)):
        return _retrieval(rankings, settings)
    if predictions:
        return read_predictions(predictions, settings)
    if looks_like_a_regression(result, settings):
        return read_regression(result, settings)
    return _unknown(_UNNAMED) if hint != "unlikely" and may_be_a_distribution(result) else _CERTAIN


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


def _search_rankings(tool: str, result: Any, is_sure: bool) -> list[SearchScores]:
    if isinstance(result, str):
        return rankings_in_text(result)
    rankings = find_rankings(result, expected=True) or _bare_scores(result, is_sure)
    # A reranker may score its documents in the order in which they came.
    if "rerank" in tool.lower():
        return [
            each if each.name == "distance" else replace(each, name="reranker") for each in rankings
        ]
    return rankings


def _bare_scores(result: Any, is_sure: bool) -> list[SearchScores]:
    """From a tool that may not be a retriever, only fractions are scores."""
    values = result.values() if isinstance(result, dict) else result
    scores = numbers_of(values) if isinstance(result, dict | list) else None
    if scores and (is_sure or (len(scores) > 1 and all(0 < score < 1 for score in scores))):
        return [ranking_of(scores)]
    return []


def _retrieval(rankings: Sequence[SearchScores], settings: ToolSettings) -> ToolReading:
    if rankings and all(ranking.scores for ranking in rankings):
        return read_rankings(rankings, settings)
    return _unknown(_NO_SCORES)


def _unknown(reason: str) -> ToolReading:
    return ToolReading("unknown", None, reason)
