"""An answer settles when no more scores are awaited. It is counted and announced then, once."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.domain.answer import Scored
from sidecar.pipeline.context import Work
from sidecar.store import answers, jobs

_RESAMPLED_SCORES = ("semantic_entropy", "ensemble_certainty")
_TOO_LATE = "no worker resampled it before its deadline: add workers, or raise the token budget"


def settle(work: Work, scored: Scored) -> Scored:
    """The caller stores the result in the same transaction."""
    announce = bool(scored.verdict.flagged) and not scored.announced
    settled = replace(scored, settle_by=None, settled=True, announced=scored.announced or announce)
    if not scored.settled:
        work.changes.settled.append(settled)
    if announce:
        work.changes.flagged.append(settled)
    return settled


def give_up(work: Work, waiting: Sequence[Scored], reason: str) -> None:
    """Settle locked answers on the scores that they have, and end their jobs."""
    jobs.cancel(work.connection, [scored.id for scored in waiting])
    answers.save(work.connection, [settle(work, _without_job(work, s, reason)) for s in waiting])


def settle_overdue(work: Work, limit: int) -> int:
    overdue = answers.lock_overdue(work.connection, work.now, limit)
    if overdue:
        work.changes.jobs["expired"] += sum(scored.status == "resampling" for scored in overdue)
        give_up(work, overdue, _TOO_LATE)
    return len(overdue)


def _without_job(work: Work, scored: Scored, reason: str) -> Scored:
    if scored.status != "resampling":
        return scored
    problems = scored.evidence.problems | dict.fromkeys(_RESAMPLED_SCORES, reason)
    return work.scorer.rescore(scored, replace(scored.evidence, problems=problems))
