"""Marginal entropy: H(C|x) of p(C|x) = sum over z of p(z|a) p(C|z,x), for tool outcomes z."""

from collections import defaultdict
from collections.abc import Sequence

from sidecar.domain.evidence import Branch, Evidence
from sidecar.domain.scores import ToolReading
from sidecar.uncertainty.entropy import entropy
from sidecar.uncertainty.estimate import ScoreValue, missing

_NO_OUTCOMES = missing("the turn has no classifier or retriever whose other results could be tried")
_NOT_REPLAYED = missing("no model was asked what it would reply to the tools' other likely results")
_WORTH_A_NOTE = 0.99


def has_outcomes(readings: Sequence[ToolReading]) -> bool:
    return any(reading.kind in ("categorical", "retrieval") for reading in readings)


def marginal_entropy(evidence: Evidence, readings: Sequence[ToolReading]) -> ScoreValue:
    """Outcomes that were not replayed are taken to lead where the replayed ones do."""
    branches = evidence.branches
    if not branches:
        if problem := evidence.problems.get("marginal_entropy"):
            return missing(problem)
        return _NOT_REPLAYED if has_outcomes(readings) else _NO_OUTCOMES
    covered = sum(branch.weight for branch in branches)
    note = f"the replayed outcomes hold {covered:.0%} of the tools' probability"
    return ScoreValue(
        entropy(mixture(branches).values()),
        "counts" if any(branch.draws for branch in branches) else "exact",
        note=note if covered < _WORTH_A_NOTE else None,
        resampled=True,
    )


def mixture(branches: Sequence[Branch]) -> dict[int | None, float]:
    """The probability of each meaning. None stands for the replies outside a closed set."""
    covered = sum(branch.weight for branch in branches)
    masses: dict[int | None, float] = defaultdict(float)
    for branch in branches:
        for reply in branch.replies:
            masses[reply.meaning] += branch.weight / covered * reply.share
        elsewhere = 1 - sum(reply.share for reply in branch.replies)
        if elsewhere > 1e-12:
            masses[None] += branch.weight / covered * elsewhere
    return masses
