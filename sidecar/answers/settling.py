"""An answer settles when no more scores are awaited. It is counted and announced then, once."""

from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.conversations.repeats import has_nothing_new
from sidecar.answers.methods import explained
from sidecar.answers.scoring import resting_status
from sidecar.answers.text.storable import at_rest
from sidecar.calibration.label_priority import priority_of
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.providers.needs import replays_outcomes
from sidecar.store import answers, jobs
from sidecar.uncertainty import served_vote
from sidecar.uncertainty.votes import served_calls

_EXPIRED = (
    "resampling did not finish in time (an operator can add workers, or raise [resample] deadline)"
)


def settle(tx: Transaction, scored: StoredAnswer) -> StoredAnswer:
    """The caller stores the result in the same transaction."""
    flagged, flag = bool(scored.verdict.flagged), tx.settings.flag.of(scored.turn.service)
    count = flagged and not scored.announced
    notify = count or (flagged and scored.withheld and not has_nothing_new(scored))
    settled = replace(
        scored,
        settle_by=None,
        settled=True,
        priority=scored.priority if scored.settled else priority_of(scored.verdict, flag),
        announced=scored.announced or count,
        withheld=scored.withheld and not notify,
    )
    if not scored.settled:
        tx.changes.settled.append(settled)
    if count:
        tx.changes.flagged.append(settled)
    if notify:
        tx.changes.to_notify.append(settled)
    if scored.turn.trace_id or scored.turn.response_id:
        tx.changes.to_write_back.append(scored.id)
    return at_rest(tx.settings, settled)


def save_revised(tx: Transaction, revisions: Sequence[tuple[StoredAnswer, StoredAnswer]]) -> None:
    """Store locked answers, each given as it was and as it is now judged. Their jobs stay.

    One that still awaits scores is announced when those have come.
    """
    for old, new in revisions:
        note_new_findings(tx, old, new)
    answers.save(
        tx.connection,
        [settle(tx, new) if new.settled and not new.settle_by else new for _, new in revisions],
    )


def note_new_findings(tx: Transaction, old: StoredAnswer, new: StoredAnswer) -> None:
    """Those that it had when it settled have been counted."""
    before, now = (
        frozenset(each.code for each in scored.assessment.findings if each.turns_ago <= 0)
        for scored in (old, new)
    )
    if old.settled and now - before:
        tx.changes.found_later.append((new, now - before))


def skipped(scored: StoredAnswer, why: str, settings: Settings) -> StoredAnswer:
    """Put the reason beside each null score that a job would have given."""
    scored = explained(scored, why, settings)
    turn, evidence, assessment = scored.turn, scored.evidence, scored.assessment
    if turn.answer is None:
        return scored
    names = []
    if not evidence.samples and not evidence.outcomes:
        names.append("semantic_entropy")
        if assessment.scores.tool_entropy is not None:
            names.append("sta_s")
    if replays_outcomes(assessment.tools, settings.resample):
        names.append("marginal_entropy")
    if not evidence.votes and (served_calls(turn) or served_vote(turn)):
        names.append("ensemble_certainty")
    reasons = {name: why for name in names if name in assessment.unavailable}
    return replace(
        scored, assessment=replace(assessment, unavailable=assessment.unavailable | reasons)
    )


def give_up(tx: Transaction, waiting: Sequence[StoredAnswer], why: str) -> None:
    """Settle locked answers on the scores that they have, and end their jobs."""
    jobs.cancel(tx.connection, [scored.id for scored in waiting])
    answers.save(tx.connection, [settle(tx, _without_job(tx, each, why)) for each in waiting])


def settle_overdue(tx: Transaction, limit: int) -> int:
    overdue = answers.lock_overdue(tx.connection, tx.now, limit)
    if overdue:
        tx.changes.jobs["expired"] += sum(scored.status == "resampling" for scored in overdue)
        give_up(tx, overdue, _EXPIRED)
    return len(overdue)


def _without_job(tx: Transaction, scored: StoredAnswer, why: str) -> StoredAnswer:
    if scored.status != "resampling":
        return scored
    return replace(
        skipped(scored, why, tx.settings), status=resting_status(scored.turn, scored.assessment)
    )
