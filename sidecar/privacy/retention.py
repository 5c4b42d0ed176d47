"""Applies `[privacy]` to what is stored, a small batch at a time."""

from datetime import timedelta

from sidecar.answers.context import Context
from sidecar.privacy import expiring
from sidecar.privacy.expiring_text import delete_unused_text, drop_settled_text

_LONGEST_REST = timedelta(seconds=30)
_RESTS_IN_A_PERIOD = 10
# In seconds. A longer read, such as an export, leaves SQLite's log to the next turn.
_WAIT_FOR_READERS = 0.1


class Retention:
    """Every role runs it, so that no choice of roles keeps text for ever. Replicas take turns."""

    def __init__(self, context: Context) -> None:
        self._context = context
        privacy = context.settings.privacy
        shortest = min(privacy.text_period, privacy.keep_dead_letters)
        self._rest = min(shortest / _RESTS_IN_A_PERIOD, _LONGEST_REST)
        self._next = dict.fromkeys((*expiring.STEPS, delete_unused_text), context.clock())
        if privacy.store_text:
            del self._next[drop_settled_text]
        self._next_checkpoint = context.clock()
        self._log_holds_text = False

    def step(self) -> bool:
        now = self._context.clock()
        due = [step for step, time in self._next.items() if time <= now]
        if not due:
            return False
        if due[-1] is not delete_unused_text:  # Any step may have released shared text.
            due.append(delete_unused_text)
        busy = False
        with self._context.database.exclusive("retention") as ours:
            for step in due:
                # Set first, so that a step which fails does not hold up the ones after it.
                self._next[step] = now if step is drop_settled_text else now + self._rest
                if ours:
                    with self._context.transaction() as tx:
                        full = step(tx)
                    self._log_holds_text |= any(tx.changes.removed.values())
                    if full:
                        self._next[step], busy = now, True
        if now >= self._next_checkpoint or (self._log_holds_text and not busy):
            self._next_checkpoint, self._log_holds_text = now + self._rest, False
            self._context.database.empty_log(wait=_WAIT_FOR_READERS)
        return busy
