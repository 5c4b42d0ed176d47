"""One worker's share of the budget: reserved in the database first, and trued up afterwards."""

import threading
from collections import Counter
from datetime import datetime

from sidecar.answers.context import Context
from sidecar.providers.meter import Meter
from sidecar.store import budget
from sidecar.store.budget import REQUESTS, TOKENS

_SHORTEST_WAIT = 0.05


class TokenReservation(Meter):
    """`open` admits a job. Calls draw on what it reserved, and reserve more when that runs out."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._settings = context.settings.resample
        self._lock = threading.Lock()
        self._reserved: Counter[int] = Counter()  # By slot of the ledger.
        self._spent: Counter[str] = Counter()  # By model.
        self._left = 0
        self._cap = 0

    def open(self, tokens: int, protected: bool) -> datetime | None:
        """Reserve a job's expected cost and give None, or say when it could fit at the soonest."""
        whole = self._settings.tokens_per_hour
        cap = whole if protected else int(whole * (1 - self._settings.kept_for_audit))
        tokens = min(tokens, cap)
        with self._lock:
            if not tokens or self._reserve(tokens, cap):
                self._cap = max(self._cap, cap)  # The jobs of a batch draw together.
                return None
        with self._context.database.read() as connection:
            return budget.earliest_room(connection, TOKENS, tokens, cap, self._context.clock())

    def close(self) -> None:
        """Book what was spent and return the rest. If that fails, the next call does it."""
        with self._lock:
            self._cap = 0
            if not (self._reserved or self._spent):
                return
            with self._context.transaction() as tx:
                spent = self._spent.total()
                budget.correct_reservation(tx.connection, TOKENS, self._reserved, spent, tx.now)
                tx.changes.tokens.update(+self._spent)
            self._reserved, self._spent, self._left = Counter(), Counter(), 0

    def take(self, tokens: int) -> bool:
        with self._lock:
            if tokens > self._left and not self._reserve(tokens - self._left, self._cap):
                return False
            self._left -= tokens
            return True

    def settle(self, model: str, taken: int, spent: int) -> None:
        with self._lock:
            self._left += taken - spent
            self._spent[model] += spent

    def admit_request(self) -> float:
        cap = self._settings.requests_per_minute
        with self._context.transaction() as tx:
            if budget.spend(tx.connection, REQUESTS, 1, cap, tx.now):
                return 0.0
            room = budget.earliest_room(tx.connection, REQUESTS, 1, cap, tx.now)
        return max((room - tx.now).total_seconds(), _SHORTEST_WAIT)

    def _reserve(self, tokens: int, cap: int) -> bool:
        with self._context.transaction() as tx:
            granted = budget.reserve(tx.connection, TOKENS, tokens, cap, tx.now)
        if granted:
            self._reserved[TOKENS.slot(tx.now)] += tokens
            self._left += tokens
        return granted
