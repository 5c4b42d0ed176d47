"""Semantic entropy: the entropy of the meanings of the replies to one request."""

from collections import Counter
from collections.abc import Sequence

from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import Turn
from sidecar.uncertainty.entropy import entropy
from sidecar.uncertainty.estimate import ScoreValue, missing
from sidecar.uncertainty.meaning import group_meanings
from sidecar.uncertainty.thinking import visible_text

NEEDS_JUDGE = (
    "only a judge model can tell whether these samples mean the same, and none was "
    "asked; a sidecar with a backend asks one for records sent to /v1/answers"
)
_NO_SAMPLES = "there are no samples, because no model was asked for more replies"


def semantic_entropy(turn: Turn, evidence: Evidence, labels: Sequence[str]) -> ScoreValue:
    if evidence.outcomes and any(mass > 0 for mass in evidence.outcomes.values()):
        return _exact(evidence.outcomes, labels)
    problem = evidence.problems.get("semantic_entropy")
    if not evidence.samples:
        return missing(problem or turn.gaps.get("request") or _NO_SAMPLES)
    texts = [sample.text for sample in evidence.samples]
    empty = sum(not visible_text(text) for text in texts)
    if len(texts) - empty < 2:
        usable = len(texts) - empty
        return missing(problem or f"it takes two samples that are not empty, and has {usable}")
    meanings: Sequence[int | None] | None = [sample.meaning for sample in evidence.samples]
    if meanings and None in meanings:
        meanings = group_meanings(texts, labels, None)
    if meanings is None:
        return missing(problem or NEEDS_JUDGE)
    note = f"{empty} of {len(texts)} samples are empty, and count as one meaning" if empty else None
    return ScoreValue(entropy(Counter(meanings).values()), "counts", note=note, resampled=True)


def _exact(outcomes: dict[str, float], labels: Sequence[str]) -> ScoreValue:
    """The options are taken to differ, but for spellings that the rules know to be one."""
    meanings = group_meanings(list(outcomes), labels, lambda pairs: [False] * len(pairs)) or ()
    masses: dict[int, float] = {}
    for meaning, mass in zip(meanings, outcomes.values(), strict=True):
        masses[meaning] = masses.get(meaning, 0.0) + (mass if mass > 0 else 0.0)
    elsewhere = max(0.0, 1 - sum(masses.values()))
    return ScoreValue(entropy([*masses.values(), elsewhere]), "exact", resampled=True)
