"""Says in plain words how sure each stage of an answer was."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.calibration.thresholds import stage_doubts
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.answer import Scored
from sidecar.domain.scores import Stage, ToolReading
from sidecar.uncertainty.marginal import mixture
from sidecar.web.pages.formats import cut, percent

_LONGEST_NAME = 60


@dataclass(frozen=True)
class StageView:
    """`doubt` is 1 at the threshold. It is None when nothing was measured; `text` then says why."""

    stage: Stage
    doubt: float | None
    text: str


def stages_of(
    scored: Scored, thresholds: ThresholdSettings, meaning_shares: Sequence[float]
) -> list[StageView]:
    doubts = stage_doubts(scored.assessment.measures(), thresholds)
    found: list[tuple[Stage, str | None, str]] = [
        ("call", _call(scored), "ensemble_certainty"),
        ("tool", _tool(scored), "tool_entropy"),
        ("answer", _reply(scored, meaning_shares), "predictive_entropy"),
    ]
    reasons = scored.assessment.unavailable
    return [
        StageView(stage, doubts[stage], text)
        if text
        else StageView(stage, None, reasons.get(score, ""))
        for stage, text, score in found
    ]


def _call(scored: Scored) -> str | None:
    ensemble, confidence = scored.assessment.ensemble, scored.assessment.scores.call_confidence
    sentences = []
    if ensemble:
        total, most = sum(ensemble.votes.values()), ensemble.votes[ensemble.prediction]
        share = f"All {total}" if most == total else f"{most} of {total}"
        sentences.append(f"{share} votes went to {_quoted(ensemble.prediction)}.")
        if ensemble.served is not None and ensemble.served != ensemble.prediction:
            sentences.append(f"The app went with {_quoted(ensemble.served)}, which lost.")
    if confidence is not None:
        sentences.append(f"The model gave its tool call a chance of {percent(confidence)}.")
    return " ".join(sentences) or None


def _tool(scored: Scored) -> str | None:
    if scored.assessment.scores.tool_entropy is None:
        return None
    if not scored.turn.tools:
        return "No tool was used."
    pairs = zip(scored.turn.tools, scored.assessment.tools, strict=True)
    use, reading = max(pairs, key=lambda pair: pair[1].entropy or 0)
    return f"{_quoted(use.name)} {_result(reading)}.{_outcomes(scored)}"


def _outcomes(scored: Scored) -> str:
    branches = scored.evidence.branches
    if len(branches) < 2:
        return ""
    top = percent(max(mixture(branches).values()))
    return f" Over its {len(branches)} top outcomes, the likeliest reply has a chance of {top}."


def _result(reading: ToolReading) -> str:
    if reading.distribution:
        top = sorted(reading.distribution.items(), key=lambda item: -item[1])[:2]
        return "gave " + " and ".join(f"{percent(p)} to {_quoted(name)}" for name, p in top)
    # The exponential of an entropy is the number of equally likely outcomes that would give it.
    rivals = round(math.exp(min(reading.entropy or 0, 20)))
    if reading.kind == "retrieval":
        if rivals == 1:
            return "found one document that stood out"
        return f"found about {rivals} documents that fit equally well"
    if reading.kind == "deterministic":
        return "gave a plain result, with no sign of doubt"
    if rivals == 1:
        return "had one clear result"
    return f"was as unsure as a choice among {rivals:,} results"


def _reply(scored: Scored, meaning_shares: Sequence[float]) -> str | None:
    scores, samples = scored.assessment.scores, len(scored.evidence.samples)
    if scores.semantic_entropy is not None and meaning_shares:
        top = percent(meaning_shares[0])
        if scored.evidence.outcomes:
            return f"The model's likeliest reply has a chance of {top}."
        if len(meaning_shares) == 1:
            return f"All {samples} samples meant the same."
        return f"{samples} samples had {len(meaning_shares)} meanings; {top} shared the commonest."
    if scores.predictive_entropy is not None:
        typical = percent(math.exp(-scores.predictive_entropy))
        return f"The model gave a typical token a chance of {typical}."
    return None


def _quoted(name: str) -> str:
    return f"“{cut(name, _LONGEST_NAME)}”"
