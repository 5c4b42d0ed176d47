"""Says in plain words how sure each stage of an answer was, by the papers' scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.calibration.thresholds import measures_to_flag, stage_doubts
from sidecar.config.flag import ThresholdSettings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.scores import Stage, ToolReading
from sidecar.signals.registry import RUN_SIGNALS, SIGNAL_OF_FINDING
from sidecar.uncertainty.marginal import mixture
from sidecar.uncertainty.tools.failure import failure_of
from sidecar.web.pages.formats import cut, percent

_LONGEST_NAME = 60


@dataclass(frozen=True)
class StageView:
    """`doubt` is 1 at the threshold. `kind` is the CSS class of the chip that says `state`."""

    stage: Stage
    doubt: float
    text: str
    state: str
    kind: str


def stages_of(
    scored: StoredAnswer, thresholds: ThresholdSettings, meaning_shares: Sequence[float]
) -> list[StageView]:
    """Only the stages that one of the papers' scores measured."""
    doubts = stage_doubts(measures_to_flag(scored.assessment, thresholds), thresholds)
    texts: dict[Stage, str | None] = {
        "call": _call(scored),
        "tool": _tool(scored),
        "answer": _reply(scored, meaning_shares),
    }
    return [
        StageView(stage, doubts[stage], text, *_state(scored, stage, doubts[stage]))
        for stage, text in texts.items()
        if text
    ]


def _state(scored: StoredAnswer, stage: Stage, doubt: float) -> tuple[str, str]:
    """A sure model or tool can still have failed, and then nothing of its stage is green."""
    verdict = scored.verdict
    if stage == "tool" and any(failure_of(use) is not None for use in scored.turn.tools):
        return "A call failed", "incorrect"
    by_free_signal = next(iter(verdict.flag_reasons), None) in RUN_SIGNALS
    if doubt > 1 or (verdict.flagged and stage == verdict.stage_in_doubt and not by_free_signal):
        return "Unsure", "doubt"
    own = (SIGNAL_OF_FINDING.get(f.code) for f in scored.assessment.findings if not f.turns_ago)
    if any(signal and signal.stage == stage for signal in own):
        return "See the findings", "doubt"
    return ("Some doubt", "") if doubt > 0.5 else ("Sure", "correct")


def _call(scored: StoredAnswer) -> str | None:
    ensemble, confidence = scored.assessment.ensemble, scored.assessment.scores.call_confidence
    sentences = []
    if ensemble:
        total, most = sum(ensemble.votes.values()), ensemble.votes[ensemble.prediction]
        share = f"All {total}" if most == total else f"{most} of {total}"
        sentences.append(f"{share} votes went to {_quoted(ensemble.prediction)}.")
        if ensemble.served is not None and ensemble.served != ensemble.prediction:
            sentences.append(f"The app chose {_quoted(ensemble.served)}, which had fewer.")
    if confidence is not None:
        sentences.append(f"The model gave its tool call a chance of {percent(confidence)}.")
    return " ".join(sentences) or None


def _tool(scored: StoredAnswer) -> str | None:
    pairs = zip(scored.turn.tools, scored.assessment.tools, strict=True)
    read = [
        (use, reading)
        for use, reading in pairs
        if reading.entropy is not None and reading.kind != "deterministic"
    ]
    if not read:
        return None
    use, reading = max(read, key=lambda pair: pair[1].entropy or 0)
    return f"{_quoted(use.name)} {_result(reading)}.{_outcomes(scored)}"


def _outcomes(scored: StoredAnswer) -> str:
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
    if rivals == 1:
        return "had one clear result"
    return f"was as unsure as a choice among {rivals:,} results"


def _reply(scored: StoredAnswer, meaning_shares: Sequence[float]) -> str | None:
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
