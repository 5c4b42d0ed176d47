"""Carries what a turn shows to the stored answers of its conversation.

Two replicas that store turns of one conversation at once do not see each other's. So on PostgreSQL
each looks again after its commit, and the one that committed last sees both.
"""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from sidecar.answers.batch import AnswerBatch
from sidecar.answers.sessions import Sessions
from sidecar.pipeline.context import Context, Work
from sidecar.pipeline.settling import save_revised
from sidecar.store import answers, conversations, second_looks
from sidecar.store.second_looks import SecondLook

_AT_ONCE = 200
# Each wait is twice the last, and together they outlast any transaction.
_FIRST_WAIT = timedelta(milliseconds=250)
_MOST_TRIES = 10


def save_others(work: Work, batch: AnswerBatch) -> None:
    """Store what became of the answers that a batch locked beside its own."""
    pairs = [(old, batch.answers[key]) for key, old in batch.stored.items()]
    save_revised(work, [(old, work.scorer.judged(new)) for old, new in pairs if new != old])


def plan_second_looks(work: Work, batch: AnswerBatch, ids: Iterable[str]) -> None:
    if work.connection.dialect.name == "sqlite":  # Its writers take turns.
        return
    looks = []
    for key in ids:
        if not batch.is_whole or batch.left_open(key):
            looks.append(SecondLook(key, work.now, 0, None))
        elif batch.answers[key].turn.session_id:
            looks.append(SecondLook(key, work.now, 0, batch.fingerprint(key)))
    second_looks.add(work.connection, looks)


def take_second_looks(context: Context) -> bool:
    """One step of a loop. Says whether more are due."""
    with context.database.read() as connection:
        if not second_looks.any_due(connection, context.clock()):
            return False
    with context.work() as work:
        looks = second_looks.take(work.connection, work.now, _AT_ONCE)
        refs = conversations.refs(work.connection, {look.answer_id for look in looks})
        sessions = Sessions(work.settings.history, refs)
        sessions.read_around(work.connection)
        seen = {ref.id: sessions.fingerprint(ref) for ref in refs}
        changed = (look for look in looks if seen.get(look.answer_id, look.seen) != look.seen)
        if tries := {look.answer_id: look.tries for look in changed}:
            _look_again(work, tries)
    return len(looks) == _AT_ONCE


def _look_again(work: Work, tries: Mapping[str, int]) -> None:
    locked = answers.lock_free(work.connection, tries)
    work.additions.prepare(work.connection, {each.turn.service for each in locked}, work.now)
    batch = AnswerBatch(work.additions, work.settings.history, locked)
    batch.stored |= {scored.id: scored for scored in locked}
    batch.read(work.connection)
    for scored in locked:
        if batch.missed_turns(scored.id):
            batch.measure(scored.id, is_new=False)
    batch.finish()
    save_others(work, batch)
    done = {each.id for each in locked if batch.is_whole and not batch.left_open(each.id)}
    second_looks.add(
        work.connection,
        [
            SecondLook(key, work.now + _FIRST_WAIT * 2**count, count + 1, None)
            for key, count in tries.items()
            if key not in done and count < _MOST_TRIES
        ],
    )
