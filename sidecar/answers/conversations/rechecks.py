"""Carries what a turn shows to the stored answers of its conversation.

Two replicas that store turns of one conversation at once do not see each other's. So on PostgreSQL
each looks again after its commit, and the one that committed last sees both.
"""

from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from itertools import accumulate

from sidecar.answers.context import Context, Transaction
from sidecar.answers.conversations.batch import AnswerBatch
from sidecar.answers.conversations.sessions import Sessions
from sidecar.answers.settling import save_revised
from sidecar.store import answers, conversation_rechecks, conversations, texts
from sidecar.store.conversation_rechecks import ConversationRecheck

_AT_ONCE = 200
_BYTES_AT_ONCE = 16 * 2**20
# Each wait is twice the last, and together they outlast any transaction.
_FIRST_WAIT = timedelta(milliseconds=250)
_MOST_TRIES = 10


def save_others(tx: Transaction, batch: AnswerBatch) -> None:
    """Store what became of the answers that a batch locked beside its own."""
    pairs = [(old, batch.answers[key]) for key, old in batch.stored.items()]
    save_revised(tx, [(old, tx.scorer.judged(new)) for old, new in pairs if new != old])


def plan_rechecks(tx: Transaction, batch: AnswerBatch, ids: Iterable[str]) -> None:
    if tx.connection.dialect.name == "sqlite":  # Its writers take turns.
        return
    looks = []
    for key in ids:
        if not batch.is_whole or batch.left_open(key):
            looks.append(ConversationRecheck(key, tx.now, 0, None))
        elif batch.answers[key].turn.session_id:
            looks.append(ConversationRecheck(key, tx.now, 0, batch.fingerprint(key)))
    conversation_rechecks.add(tx.connection, looks)


def run_rechecks(context: Context) -> bool:
    """One step of a loop. Says whether more are due."""
    with context.database.read() as connection:
        if not conversation_rechecks.any_due(connection, context.clock()):
            return False
    with context.transaction() as tx:
        looks = conversation_rechecks.take(tx.connection, tx.now, _AT_ONCE)
        refs = conversations.refs(tx.connection, {look.answer_id for look in looks})
        sessions = Sessions(tx.settings.history, refs)
        sessions.read_around(tx.connection)
        seen = {ref.id: sessions.fingerprint(ref) for ref in refs}
        changed = (look for look in looks if seen.get(look.answer_id, look.seen) != look.seen)
        tries = {look.answer_id: look.tries for look in changed}
        left = _beyond_limit(tx, tries)
        conversation_rechecks.add(tx.connection, [e for e in looks if e.answer_id in left])
        if tries:
            _look_again(tx, {key: count for key, count in tries.items() if key not in left})
    return bool(left) or len(looks) == _AT_ONCE


def _beyond_limit(tx: Transaction, ids: Collection[str]) -> set[str]:
    """Those that have to wait, since the answers before them take enough memory."""
    entries = texts.entries(tx.connection, ids)
    before = accumulate((each.size for each in entries), initial=0)
    return {each.answer_id for each in entries if next(before) >= _BYTES_AT_ONCE}


def _look_again(tx: Transaction, tries: Mapping[str, int]) -> None:
    locked = answers.lock_free(tx.connection, tries)
    tx.additions.prepare(tx.connection, {each.turn.service for each in locked}, tx.now)
    batch = AnswerBatch(tx.additions, tx.settings.history, locked)
    batch.stored |= {scored.id: scored for scored in locked}
    batch.read(tx.connection)
    for scored in locked:
        if batch.missed_turns(scored.id):
            batch.measure(scored.id, is_new=False)
    batch.finish()
    save_others(tx, batch)
    done = {each.id for each in locked if batch.is_whole and not batch.left_open(each.id)}
    conversation_rechecks.add(
        tx.connection,
        [
            ConversationRecheck(key, tx.now + _FIRST_WAIT * 2**count, count + 1, None)
            for key, count in tries.items()
            if key not in done and count < _MOST_TRIES
        ],
    )
