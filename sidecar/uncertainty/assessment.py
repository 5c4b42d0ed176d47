"""Puts the scores of one turn together.

STA_P = H(y|z,x) + H(z|a) and STA_S = H(C|z,x) + H(z|a), from Lymperopoulos and Sarathy (2025).
"""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from sidecar.config.tools import ToolSettings
from sidecar.domain.evidence import Evidence
from sidecar.domain.scores import Assessment, Scores, ToolReading
from sidecar.domain.turn import Turn
from sidecar.redaction.text_state import REDACTED_REPLAY, replays_redacted
from sidecar.uncertainty.call_confidence import call_confidence, served_confidence
from sidecar.uncertainty.ensemble import ensemble_certainty
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.labels import labels_of
from sidecar.uncertainty.likelihood import predictive_entropy, served_entropy
from sidecar.uncertainty.marginal import marginal_entropy
from sidecar.uncertainty.semantic import NEEDS_JUDGE, semantic_entropy
from sidecar.uncertainty.tools.distribution import OTHER
from sidecar.uncertainty.tools.reading import read_tools, settings_mark, tool_entropy
from sidecar.uncertainty.votes import route_of

_MAX_CLASS = 200
_WITH_TOOLS = ("tool_entropy", "sta_p", "sta_s", "marginal_entropy", "tool_confidence")


def assess(turn: Turn, evidence: Evidence, tools: Mapping[str, ToolSettings]) -> Assessment:
    readings = read_tools(turn, tools)
    has_draws = bool(evidence.samples or evidence.outcomes or evidence.votes)
    labels = labels_of(turn, readings) if has_draws else ()
    tool = tool_entropy(turn, readings)
    served, served_call = served_entropy(turn), served_confidence(turn)
    call = _marked("call_confidence", call_confidence(served_call, turn, evidence), turn, evidence)
    predictive = _marked("predictive_entropy", predictive_entropy(served, evidence), turn, evidence)
    semantic = _marked("semantic_entropy", semantic_entropy(turn, evidence, labels), turn, evidence)
    marginal = marginal_entropy(evidence, readings)
    certainty, ensemble = ensemble_certainty(turn, evidence, labels)
    estimates = {
        "tool_entropy": tool,
        "predictive_entropy": predictive,
        "semantic_entropy": semantic,
        "sta_p": _sta(predictive, tool),
        "sta_s": _sta(semantic, tool),
        "marginal_entropy": _marked("marginal_entropy", marginal, turn, evidence),
        "ensemble_certainty": _marked("ensemble_certainty", certainty, turn, evidence),
        "call_confidence": call,
    }
    scores = Scores(**{name: estimate.value for name, estimate in estimates.items()})
    methods = {name: estimate.method for name, estimate in estimates.items() if estimate.method}
    confidences = [each.confidence for each in readings if each.confidence is not None]
    if confidences:
        methods["tool_confidence"] = "top"
    if mark := settings_mark(turn, tools):
        methods.update({name: methods[name] + mark for name in _WITH_TOOLS if name in methods})
    if ensemble and ensemble.served_share is not None:
        methods["served_share"] = methods["ensemble_certainty"]
    free = _free_scores(tool, served, served_call) if _was_resampled(evidence) else scores
    return Assessment(
        scores=scores,
        unavailable={name: each.reason for name, each in estimates.items() if each.reason},
        methods=methods,
        notes={name: estimate.note for name, estimate in estimates.items() if estimate.note},
        free_scores=None if free == scores else free,
        tools=readings,
        tool_confidence=min(confidences) if confidences else None,
        ensemble=ensemble,
        predicted_class=_predicted_class(turn, readings),
        informative=any(each.value is not None for each in (predictive, semantic, certainty, call))
        or marginal.value is not None
        or any(map(_could_show_doubt, readings)),
    )


def before_resampling(assessment: Assessment) -> Assessment:
    """With the free scores in place of the resampled ones. It needs no text."""
    if (free := assessment.free_scores) is None:
        return assessment
    _, plus, mark = assessment.methods.get("tool_entropy", "").partition("+")
    has_logprobs = free.predictive_entropy is not None or free.call_confidence is not None
    return replace(
        assessment,
        scores=free,
        free_scores=None,
        methods=assessment.methods
        | {"predictive_entropy": "served", "sta_p": f"served{plus}{mark}"},
        ensemble=None,
        informative=has_logprobs or any(map(_could_show_doubt, assessment.tools)),
    )


def needs_judge(turn: Turn, evidence: Evidence, tools: Mapping[str, ToolSettings]) -> bool:
    """Whether there are samples that the rules cannot group."""
    if not evidence.samples:
        return False
    labels = labels_of(turn, read_tools(turn, tools))
    return semantic_entropy(turn, replace(evidence, problems={}), labels).reason == NEEDS_JUDGE


def _sta(answer: ScoreValue, tool: ScoreValue) -> ScoreValue:
    if answer.value is None or tool.value is None:
        return missing("; and ".join(filter(None, (tool.reason, answer.reason))))
    note = "; ".join(filter(None, (tool.note, answer.note)))
    return ScoreValue(answer.value + tool.value, answer.method, note=note or None)


def _marked(name: str, estimate: ScoreValue, turn: Turn, evidence: Evidence) -> ScoreValue:
    """Say when another model or prompt was used, or when the draws were cut short."""
    if not estimate.resampled:
        return estimate
    method, notes = estimate.method, [estimate.note] if estimate.note else []
    replayed = not _came_in_the_record(name, evidence)
    if replayed and "prompt" in turn.gaps:
        notes.append(turn.gaps["prompt"])
    if replayed and evidence.stand_in:
        method = f"{method}+stand_in"
        notes.append(f"{evidence.stand_in} stood in for the traced model")
    if replayed and replays_redacted(turn):
        method = f"{method}+redacted"
        notes.append(REDACTED_REPLAY)
    if name in evidence.stopped_early:
        method = f"{method}+early"
        notes.append("stopped early, when more draws could no longer change the flag")
    if name in evidence.problems:
        notes.append(evidence.problems[name])
    return replace(estimate, method=method, note="; ".join(notes) or None)


def _came_in_the_record(name: str, evidence: Evidence) -> bool:
    brought = evidence.brought()
    if name == "ensemble_certainty":
        return bool(brought.votes)
    return name not in ("call_confidence", "marginal_entropy") and bool(brought.samples)


def _was_resampled(evidence: Evidence) -> bool:
    """Samples and votes that came in a record cost the sidecar nothing, so they are free too."""
    asked = any(vote.question is not None for vote in evidence.votes)
    weighed = evidence.outcomes or evidence.call_odds
    others = sum(evidence.method_tokens.get(method, 0) for method in ("judge", "steps"))
    return bool(evidence.tokens > others or weighed or evidence.branches or asked)


def _free_scores(tool: ScoreValue, served: ScoreValue, call: ScoreValue) -> Scores:
    return Scores(
        tool_entropy=tool.value,
        predictive_entropy=served.value,
        sta_p=_sta(served, tool).value,
        call_confidence=call.value,
    )


def _could_show_doubt(reading: ToolReading) -> bool:
    lone_document = reading.scores is not None and len(reading.scores) == 1
    return reading.entropy is not None and reading.kind != "deterministic" and not lone_document


def _predicted_class(turn: Turn, readings: Sequence[ToolReading]) -> str | None:
    for reading in reversed(readings):
        if reading.kind == "categorical" and reading.distribution:
            top = next(iter(reading.distribution))
            if top != OTHER:
                return top[:_MAX_CLASS]
    name = route_of(turn.answer or "") or next(
        (use.name for use in turn.tools if not use.retriever), None
    )
    return name[:_MAX_CLASS] if name else None
