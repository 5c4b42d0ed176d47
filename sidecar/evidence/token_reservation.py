"""One worker's share of the budget: reserved in the database first, and trued up afterwards."""

import threading
from collections import Counter
from datetime import datetime

from sidecar.answers.context import Context
from sidecar.config.settings import Settings
from sidecar.domain.chat import ChatRequest
from sidecar.evidence.outcomes.joint_outcomes import joint_outcomes_of
from sidecar.evidence.replay import allocate_samples, first_call, sample_length, vote_length
from sidecar.evidence.task import EvidenceTask
from sidecar.providers.meter import Meter, prompt_tokens
from sidecar.providers.needs import wants_branches, wants_samples, wants_votes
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
            self._cap = cap
            if not tokens or self._reserve(tokens):
                return None
        with self._context.database.read() as connection:
            return budget.earliest_room(connection, TOKENS, tokens, cap, self._context.clock())

    def close(self) -> None:
        """Book what was spent and return the rest. If that fails, the next call does it."""
        with self._lock:
            if not (self._reserved or self._spent):
                return
            with self._context.transaction() as tx:
                spent = self._spent.total()
                budget.correct_reservation(tx.connection, TOKENS, self._reserved, spent, tx.now)
                tx.changes.tokens.update(+self._spent)
            self._reserved, self._spent, self._left = Counter(), Counter(), 0

    def take(self, tokens: int) -> bool:
        with self._lock:
            if tokens > self._left and not self._reserve(tokens - self._left):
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

    def _reserve(self, tokens: int) -> bool:
        with self._context.transaction() as tx:
            granted = budget.reserve(tx.connection, TOKENS, tokens, self._cap, tx.now)
        if granted:
            self._reserved[TOKENS.slot(tx.now)] += tokens
            self._left += tokens
        return granted


def expected_tokens(task: EvidenceTask, settings: Settings) -> int:
    """Replies are taken at full length. Paraphrasing and judging are paid for as they come."""
    turn, resample = task.turn, settings.resample
    if not task.replay or turn.request is None:
        return 0
    tokens = 0
    if wants_samples(task.evidence, resample):
        replies = resample.samples * sample_length(turn, resample.max_tokens)
        tokens += prompt_tokens(turn.request) + replies
    if wants_branches(turn, task.evidence, settings):
        tokens += _of_branches(task, turn.request, settings)
    if wants_votes(turn, task.evidence, resample) and not isinstance(
        first := first_call(turn), str
    ):
        vote = prompt_tokens(first) + vote_length(turn, resample.max_tokens)
        tokens += resample.paraphrases * vote
    return tokens


def _of_branches(task: EvidenceTask, request: ChatRequest, settings: Settings) -> int:
    joints, resample = joint_outcomes_of(task.turn, request, settings), settings.resample
    if isinstance(joints, str):
        return 0
    draws = allocate_samples(resample.samples, [joint.weight for joint in joints])
    length = sample_length(task.turn, resample.max_tokens)
    return sum(
        prompt_tokens(joint.request) + count * length
        for joint, count in zip(joints, draws, strict=True)
        # The samples for semantic entropy serve the recorded outcome too.
        if joint.request != request or not wants_samples(task.evidence, resample)
    )
