"""A replica's place in the log of changes to past runs."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import Connection

from sidecar.store import past_runs
from sidecar.store.past_runs import LoggedChange

_AT_ONCE = 200
_MOST_GAPS = 1000
# Far longer than a transaction lives. After it, a number that never came was rolled back.
_GAP_PATIENCE = timedelta(minutes=10)


class ChangeCursor:
    """Transactions commit out of order, so a number that was passed over is asked for again."""

    def __init__(self, connection: Connection, now: datetime) -> None:
        self._gaps: dict[int, datetime] = {}
        numbers = past_runs.newest_changes(connection, _AT_ONCE)[::-1]
        self.newest = numbers[0] - 1 if numbers else 0
        self.advance(numbers, now)

    def unread(self, connection: Connection) -> list[LoggedChange] | None:
        """The next changes, oldest first; None when some of them are no longer in the log."""
        limit = _AT_ONCE + len(self._gaps)
        found = past_runs.changes(connection, self.newest, self._gaps, limit)
        following = next((each.number for each in found if each.number >= self.newest), 0)
        if following not in (self.newest, self.newest + 1):
            return None
        return [each for each in found if each.number != self.newest]

    def advance(self, numbers: Sequence[int], now: datetime) -> None:
        for number in numbers:
            self._gaps.pop(number, None)
            passed = range(max(self.newest + 1, number - _MOST_GAPS), number)
            self._gaps.update(dict.fromkeys(passed, now))
            self.newest = max(self.newest, number)
        waiting = [gap for gap in self._gaps.items() if now - gap[1] < _GAP_PATIENCE]
        self._gaps = dict(waiting[-_MOST_GAPS:])
