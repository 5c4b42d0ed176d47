"""Turns a job into what it may gather now, given its answer and the budget."""

from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from sidecar.answers import methods
from sidecar.answers.context import Context
from sidecar.answers.conversations.sessions import Sessions
from sidecar.answers.planning import NOT_NEEDED
from sidecar.calibration import is_learned
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.evidence import METHODS, Evidence, Method
from sidecar.domain.job import Job
from sidecar.domain.turn import Turn
from sidecar.evidence import pacing
from sidecar.evidence.costs import expected_tokens
from sidecar.evidence.pacing import MethodRequest
from sidecar.evidence.task import EvidenceTask
from sidecar.signals import Run
from sidecar.store.conversations import ref_of, told

PACED = (
    "the token budget had no room for it at the time (an operator can raise [resample] "
    "tokens_per_hour)"
)
_IDLE = "labels have shown that it adds nothing here, so only the audit sample gets it"


class PricedTask(NamedTuple):
    task: EvidenceTask
    tokens: int


def paced_task(context: Context, job: Job, scored: StoredAnswer) -> PricedTask | datetime:
    """The task, or when the budget's pace could allow it."""
    settings, turn = context.settings, scored.turn
    chances = _chances(context, job, scored)
    task = _task(context, job, scored, with_earlier="judge" in chances)
    wanted = {
        method: MethodRequest(
            expected_tokens(method, task, settings),
            chance >= settings.resample.min_nearness or job.cause == "always",
        )
        for method, chance in chances.items()
    }
    admitted: list[Method] | datetime = list(wanted)
    if job.cause != "requested":
        with context.transaction() as tx:
            admitted = pacing.admit(tx.connection, wanted, scored.audit, settings.resample, tx.now)
    if isinstance(admitted, datetime):
        return admitted
    fitted = context.scorer.fitted(turn.service, turn.model)
    idle = fitted.idle_methods if fitted else ()
    reasons = {each: _IDLE if each in idle else NOT_NEEDED for each in METHODS}
    withheld = {
        method: methods.obstacle(method, turn, settings) or (PACED if method in wanted else why)
        for method, why in reasons.items()
        if method not in admitted
    }
    replays = any(method != "judge" for method in admitted)
    cost = sum(wanted[method].tokens for method in admitted)
    return PricedTask(replace(task, methods=admitted, withheld=withheld, replay=replays), cost)


def _chances(context: Context, job: Job, scored: StoredAnswer) -> dict[Method, float]:
    """Worked out anew, since the answer or its calibration may have changed while it waited."""
    turn, settings = scored.turn, context.settings
    if job.cause == "grouping":
        return {}
    if job.cause == "requested":
        return dict.fromkeys(methods.possible(turn, scored.evidence.brought(), settings), 1.0)
    # What a revised answer has kept is gathered again, since a job's evidence replaces it.
    bare = context.scorer.rescore(scored, scored.evidence.brought())
    return methods.wanted(bare, settings, context.scorer.fitted(turn.service, turn.model))


def _task(context: Context, job: Job, scored: StoredAnswer, with_earlier: bool) -> EvidenceTask:
    def flag(evidence: Evidence) -> bool | None:
        return context.scorer.rescore(scored, evidence).verdict.flagged

    turn, earlier, was_judged_wrong = scored.turn, list[Turn](), False
    fitted = context.scorer.fitted(turn.service, turn.model)
    # A learned risk may rise and fall with a score, so the extremes do not bound it.
    is_monotone = not is_learned(context.settings.flag.of(turn.service), fitted)
    if with_earlier and turn.session_id:
        with context.database.read() as connection:
            earlier, was_judged_wrong = _earlier_turns(connection, context, scored)
    return EvidenceTask(
        turn,
        scored.evidence.brought(),
        flag=flag if is_monotone and job.cause in ("missing", "near") else None,
        seed=scored.evidence.tokens,  # A second resampling draws anew.
        earlier=earlier,
        was_judged_wrong=was_judged_wrong,
    )


def _earlier_turns(
    connection: Connection, context: Context, scored: StoredAnswer
) -> tuple[list[Turn], bool]:
    """Those that its prompt lacks, and whether the judge has flagged any earlier one.

    Without them, what an earlier turn's tool gave would look made up.
    """
    ref, alone = ref_of(scored), Run(scored.turn)
    sessions = Sessions(context.settings.history, [ref])
    sessions.read_around(connection)
    sessions.read_turns(connection, sessions.to_read(ref, alone))
    before = told(connection, [each.id for each in sessions.before(ref)]).values()
    codes = {finding.code for each in before if each.flagged for finding in each.findings}
    return list(sessions.run_of(ref, alone).earlier), "judged_wrong" in codes
