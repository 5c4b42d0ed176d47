"""Takes in verdicts on whole conversations, and draws from them only what follows for each turn.

"Right" makes every turn correct. "Wrong" says that at least one turn was wrong, so it labels a
turn only where there is no other; else the turns go to the review queue. Either way the turns are
marked, since labels that came about like this must be weighted apart from all others.
"""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback.labelling import relabel, store_feedback, within_pending_limit
from sidecar.answers.locks import lock_answer_ids
from sidecar.answers.text.purging import erased_feedback
from sidecar.answers.text.storable import storable_feedback
from sidecar.domain.erasure import ERASED
from sidecar.domain.feedback import FeedbackEvent, FeedbackResult
from sidecar.domain.labels import (
    BY_CONVERSATION,
    CONVERSATION,
    completed,
    deciding,
    is_repeat,
    last_word,
    standing,
)
from sidecar.store import answers, feedback, groups, session_turns
from sidecar.store.feedback import StoredVerdict
from sidecar.store.session_turns import SessionTurn

# A session id with more answers is a constant, such as "default", and no conversation.
MOST_TURNS = 1000

_CLOCK_SKEW = timedelta(seconds=2)
# By then, a transaction that ran beside a verdict's has ended.
_SECOND_LOOK_AFTER = timedelta(seconds=20)
_TICK = timedelta(microseconds=1)


def store_labels_and_verdicts(
    tx: Transaction, statements: Sequence[FeedbackEvent]
) -> list[FeedbackResult]:
    """One result for each statement."""
    labels = [each for each in statements if not each.is_verdict]
    of_labels = iter(store_feedback(tx, labels) if labels else ())
    of_verdicts = iter(store_verdicts(tx, [each for each in statements if each.is_verdict]))
    return [next(of_verdicts if each.is_verdict else of_labels) for each in statements]


def store_verdicts(tx: Transaction, statements: Sequence[FeedbackEvent]) -> list[FeedbackResult]:
    if not statements:
        return []
    sessions = {each.target for each in statements}
    lock_answer_ids(tx, sessions)  # An erasure waits for those who hold such a lock.
    erased = erased_feedback(tx, statements)
    found = [(each, _turns(tx, each.target, each.service)) for each in statements]
    results = [
        FeedbackResult("rejected", reason=ERASED) if each in erased else _result(each, turns)
        for each, turns in found
    ]
    results = within_pending_limit(tx, results)
    stored = feedback.verdicts(tx.connection, sessions)
    said = {key: [each.statement for each in stored.get(key, ())] for key in sessions}
    for (statement, turns), result in zip(found, results, strict=True):
        if result.status == "rejected":
            tx.changes.feedback["rejected"] += 1
            continue
        service = turns[0].service if turns else statement.service
        history = [each for each in said[statement.target] if each.service in (None, service)]
        statement = storable_feedback(tx.settings, replace(statement, service=service), None)
        statement = completed(statement, history)
        # The same verdict at a later turn says more than it did.
        covered = _covered(turns, statement)
        alike = [each for each in history if _covered(turns, each) == covered]
        if not is_repeat(statement, history if statement.correct is None else alike):
            said[statement.target].append(statement)
            feedback.add(tx.connection, [(None, statement)], tx.now)
            tx.changes.feedback[result.status] += 1
    apply_verdicts(tx, sessions)
    return results


def apply_verdicts(tx: Transaction, sessions: Collection[str]) -> None:
    """Bring the turns of these sessions in step with the verdicts on them, if there are any."""
    for session_id, stored in sorted(feedback.verdicts(tx.connection, sessions).items()):
        named = {each.statement.service for each in stored}
        found = {service: _turns(tx, session_id, service) for service in named}
        unnamed = found.pop(None, [])
        only = _only_service(unnamed)
        for service, turns in (found | ({only: unnamed} if only else {})).items():
            own = [each for each in stored if (each.statement.service or only) == service]
            if 0 < len(turns) <= MOST_TURNS:
                _apply(tx, turns, own)


def apply_again(tx: Transaction, after: datetime, until: datetime) -> None:
    """Ingest takes no lock on a session, so a turn and a verdict that come together may miss."""
    period = after - _SECOND_LOOK_AFTER, until - _SECOND_LOOK_AFTER
    apply_verdicts(tx, feedback.sessions_judged(tx.connection, *period))


def _turns(tx: Transaction, session_id: str, service: str | None) -> list[SessionTurn]:
    return session_turns.of_session(tx.connection, session_id, service, MOST_TURNS + 1)


def _only_service(turns: Sequence[SessionTurn]) -> str | None:
    return turns[0].service if len({turn.service for turn in turns}) == 1 else None


def _result(statement: FeedbackEvent, turns: Sequence[SessionTurn]) -> FeedbackResult:
    if not turns:
        return FeedbackResult("pending")
    if not _only_service(turns):
        names = ", ".join(sorted({turn.service for turn in turns})[:10])
        reason = f"several services have this session ({names}); send `service` too"
    elif len(turns) > MOST_TURNS:
        reason = f"this session has more than {MOST_TURNS:,} answers; label them by their own ids"
    else:
        return FeedbackResult("applied", turns=_covered(turns, statement))
    return FeedbackResult("rejected", reason=reason)


def _covered(turns: Sequence[SessionTurn], statement: FeedbackEvent) -> int:
    """How many turns it is about: those up to its time, or all if it came before the first."""
    return sum(turn.time <= statement.given_at + _CLOCK_SKEW for turn in turns) or len(turns)


def _apply(tx: Transaction, turns: Sequence[SessionTurn], stored: Sequence[StoredVerdict]) -> None:
    ids = [turn.id for turn in turns]
    counts, moved = {}, {}
    for number, answer_id, statement in stored:
        count = _covered(turns, statement)
        if answer_id in ids and turns[0].time > statement.given_at + _CLOCK_SKEW:
            count = ids.index(answer_id) + 1  # The turns that it found when it stopped waiting.
        counts[statement.order] = count
        if answer_id != ids[count - 1]:
            moved[number] = ids[count - 1]
    feedback.attach(tx.connection, moved)

    history = [each.statement for each in stored]
    winners = deciding(history)
    judged = max((counts[vote.order] for vote in winners), default=0)
    reported = max((counts[v.order] for v in standing(history) if not v.correct), default=0)
    is_right = bool(winners and winners[0].correct)
    labels = dict.fromkeys(ids[:judged] if is_right or judged == 1 else (), is_right)
    marks = dict.fromkeys(ids[:judged], True) | dict.fromkeys(ids[:reported], False)
    # A verdict on a single turn is an ordinary label, whichever way it goes.
    _mark(tx, turns, marks if len(marks) > 1 else {})
    relabel(tx, _imply(tx, ids, labels) | set(moved.values()))


def _mark(tx: Transaction, turns: Sequence[SessionTurn], marks: dict[str, bool]) -> None:
    changed = [turn.id for turn in turns if turn.conversation_verdict != marks.get(turn.id)]
    locked = answers.lock(tx.connection, changed)
    for mark in (True, False, None):
        session_turns.set_verdict(tx.connection, [k for k in changed if marks.get(k) is mark], mark)
    groups.touch(tx.connection, [scored for scored in locked if scored.label is not None])


def _imply(tx: Transaction, ids: Sequence[str], labels: dict[str, bool]) -> set[str]:
    """Give or withdraw the vote that the verdict has on each turn. Gives the turns changed."""
    fresh: list[tuple[str | None, FeedbackEvent]] = []
    for answer_id, history in feedback.histories(tx.connection, ids).items():
        before = last_word(BY_CONVERSATION, history)
        if labels.get(answer_id) != (before.correct if before else None):
            own = (each.given_at + _TICK for each in history if each.source == CONVERSATION)
            vote = FeedbackEvent(
                target_kind="answer_id",
                target=answer_id,
                reviewer=BY_CONVERSATION,
                correct=labels.get(answer_id),
                source=CONVERSATION,
                given_at=max([tx.now, *own]),
            )
            fresh.append((answer_id, vote))
    feedback.add(tx.connection, fresh, tx.now)
    return {vote.target for _, vote in fresh}
