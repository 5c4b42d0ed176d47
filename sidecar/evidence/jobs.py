"""Ends jobs, and takes users' requests for them."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.dead_letters.payloads import storable_reason
from sidecar.answers.methods import obstacle, possible
from sidecar.answers.planning import awaiting, job_for
from sidecar.answers.settling import give_up, settle
from sidecar.answers.text.storable import redacted_evidence
from sidecar.config.settings import Settings
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import ConflictError, NotFoundError
from sidecar.domain.evidence import Evidence
from sidecar.domain.job import Lease, Outcome
from sidecar.store import answers, jobs

_NOTHING_TO_DRAW = (
    "there is nothing to resample: either the record brought its own samples and votes, "
    "or [resample] samples and paraphrases are 0"
)


def refusal(scored: StoredAnswer, settings: Settings) -> str | None:
    """Why a request to resample the answer would be refused."""
    if possible(scored.turn, scored.evidence.brought(), settings):
        return None
    return obstacle("samples", scored.turn, settings) or _NOTHING_TO_DRAW


def request(tx: Transaction, answer_id: str) -> StoredAnswer:
    """Queue a full resampling, however old the answer is. Asking while it runs changes nothing."""
    found = answers.get(tx.connection, answer_id)
    locked = answers.lock(tx.connection, [found.id]) if found else []
    if not locked:
        raise NotFoundError(f"there is no answer with the id {answer_id!r}")
    [scored] = locked
    if reason := refusal(scored, tx.settings):
        raise ConflictError(f"cannot resample this answer: {reason}")
    queued = jobs.find(tx.connection, scored.id)
    if queued and queued.protected:
        return scored
    job = job_for(scored, "requested", 1.0, tx.settings, tx.now)
    waiting = awaiting(scored, job, tx.settings)
    answers.save(tx.connection, [waiting])
    jobs.enqueue(tx.connection, [job])
    return waiting


def complete(tx: Transaction, lease: Lease, evidence: Evidence) -> None:
    """Store what a job found, if the job is still this worker's."""
    for scored in _end(tx, [lease]):
        earlier = scored.evidence
        kept = earlier if _loses_something(earlier, evidence) else redacted_evidence(tx, evidence)
        by_method = Counter(earlier.method_tokens) + Counter(evidence.method_tokens)
        kept = replace(kept, tokens=earlier.tokens + evidence.tokens, method_tokens=dict(by_method))
        tx.changes.method_tokens.update({str(m): n for m, n in evidence.method_tokens.items()})
        answers.save(tx.connection, [settle(tx, tx.scorer.rescore(scored, kept))])
        tx.changes.jobs["done" if _adds_something(evidence) else "failed"] += 1


def abandon(tx: Transaction, leases: Sequence[Lease], outcome: Outcome, reason: str) -> None:
    """Settle answers on the scores that they have, with the reason beside those that they lack."""
    if ended := _end(tx, leases):
        give_up(tx, ended, storable_reason(tx.settings, reason))
        tx.changes.jobs[outcome] += len(ended)


def _end(tx: Transaction, leases: Sequence[Lease]) -> list[StoredAnswer]:
    """Remove the jobs that are still held. Gives their answers, unless those have since changed."""
    revisions = {lease.job.answer_id: lease.job.revision for lease in leases}
    locked = answers.lock(tx.connection, revisions)
    held = jobs.finish(tx.connection, leases)
    current = [each for each in locked if each.id in held and each.revision == revisions[each.id]]
    if len(held) > len(current):
        tx.changes.jobs["superseded"] += len(held) - len(current)
    return current


def _adds_something(evidence: Evidence) -> bool:
    grouped = any(sample.meaning is not None for sample in evidence.samples)
    weighed = bool(
        evidence.outcomes or evidence.branches or evidence.judgement or evidence.step_votes
    )
    return grouped or weighed or evidence.votes != evidence.brought().votes


def _loses_something(earlier: Evidence, later: Evidence) -> bool:
    """A second resampling that went worse must not wipe out the first."""
    had, has = (
        (each.samples or each.outcomes, each.votes, each.branches, each.step_votes, each.judgement)
        for each in (earlier, later)
    )
    return any(before and not after for before, after in zip(had, has, strict=True))
