"""Takes jobs from the queue and runs them. No transaction is open during a model call."""

import logging
import threading
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta

from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import describe_fault
from sidecar.answers.planning import NOT_NEEDED, lane_of
from sidecar.answers.text.paraphrase_retention import keep_variants
from sidecar.config.resample import ModelSettings
from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.domain.job import EVERY_JOB, JobSelection, Lease, Outcome
from sidecar.evidence.admission import PACED, paced_task
from sidecar.evidence.jobs import abandon, complete
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.evidence.token_reservation import TokenReservation
from sidecar.providers.backends import Backends, LoadedModels, require_installed
from sidecar.providers.meter import OVER_BUDGET
from sidecar.providers.model import Model
from sidecar.providers.needs import Route, find_route
from sidecar.store import answers, jobs, paraphrases

log = logging.getLogger(__name__)

_BACKLOG = (
    "its resampling job was shed because too many were waiting (an operator can add "
    "workers, or raise [resample] max_queue)"
)
_LOST = (
    "every worker that took its job stopped before the end (an operator should look for "
    "crashes or memory limits)"
)
_AT_ONCE = 200
_FIRST_RETRY = timedelta(seconds=2)
_LONGEST_RETRY = timedelta(minutes=2)
_BUDGET_POLL = timedelta(seconds=2)
# How long a job waits for the budget's pace. Its answer's notification waits with it.
_PATIENCE = timedelta(seconds=90)

Batch = dict[Lease, EvidenceTask]


class ResampleWorker:
    """Raises `SettingsError` at once for a missing extra or key. `backends` skip the budget."""

    def __init__(
        self,
        context: Context,
        stop: threading.Event,
        loaded: Mapping[str, Model] | None = None,
        backends: Backends | None = None,
        *,
        lane: JobSelection = EVERY_JOB,
        models: LoadedModels | None = None,
    ) -> None:
        require_installed(context.settings)
        self._context, self._stop, self._lane = context, stop, lane
        self._settings = context.settings.resample
        self._reservation = TokenReservation(context)
        backends = backends or Backends(context.settings, self._reservation, stop, loaded, models)
        self._resampler = Resampler(
            context.settings, cache=_StoredVariants(context), backends=backends
        )

    def step(self) -> bool:
        self._reservation.close()
        with self._context.database.read() as connection:
            waiting = jobs.count_free(connection, self._context.clock(), self._lane)
        if not waiting:
            return False
        excess = waiting - self._settings.max_queue
        with self._context.transaction() as tx:
            until = tx.now + self._settings.lease
            claim = jobs.claim_last if excess > 0 else jobs.claim
            limit = min(excess, _AT_ONCE) if excess > 0 else self._settings.batch
            leases = claim(tx.connection, limit, tx.now, until, self._lane)
        if excess > 0:
            self._abandon(leases, "shed", _BACKLOG)
            return bool(leases)
        return bool(leases) and self._work_on(leases)

    def _work_on(self, leases: list[Lease]) -> bool:
        """False when all must wait for the budget, as the jobs behind them then would too."""
        try:
            with self._renewing(leases):
                admitted, waiting = self._admit(leases)
                for batch in self._by_backend(admitted):
                    self._run(batch)
        finally:
            self._reservation.close()
        return waiting < len(leases)

    def _admit(self, leases: list[Lease]) -> tuple[Batch, int]:
        """The jobs that are still wanted and can be paid for, and how many went back to wait."""
        with self._context.database.read() as connection:
            found = [answers.get(connection, lease.job.answer_id) for lease in leases]
        batch: Batch = {}
        waiting = 0
        for lease, scored in zip(leases, found, strict=True):
            if scored is None or scored.revision != lease.job.revision:
                self._abandon([lease], "superseded", "the answer changed")
            elif lease.attempt > self._settings.attempts:
                self._abandon([lease], "failed", _LOST)
            elif isinstance(priced := paced_task(self._context, lease.job, scored), datetime):
                until = min(lease.job.created_at + _PATIENCE, lease.job.deadline)
                waiting += self._await_budget(lease, priced, until, PACED)
            elif not (priced.task.methods or priced.task.evidence.samples):
                self._abandon([lease], "superseded", NOT_NEEDED)
            elif room := self._reservation.open(priced.tokens, lease.job.protected):
                # This batch's own reservation may be what is in the way.
                soonest = self._context.clock() + (timedelta() if batch else _BUDGET_POLL)
                room = max(room, soonest)
                waiting += self._await_budget(lease, room, lease.job.deadline, OVER_BUDGET)
            else:
                batch[lease] = priced.task
        return batch, waiting

    def _await_budget(self, lease: Lease, room: datetime, until: datetime, why: str) -> bool:
        """False when it is shed."""
        if room >= until:
            self._abandon([lease], "shed", f"shed, because {why}")
            return False
        self._release(lease, room, tried=False)
        return True

    def _by_backend(self, batch: Batch) -> list[Batch]:
        """Apart, so that one server's outage fails only its own jobs."""
        parts: dict[ModelSettings | None, Batch] = defaultdict(dict)
        for lease, task in batch.items():
            route = find_route(task.turn, self._context.settings.backends)
            parts[route.backend if task.replay and isinstance(route, Route) else None][lease] = task
        return list(parts.values())

    def _run(self, batch: Batch) -> None:
        try:
            if self._stop.is_set():
                raise UnavailableError("the worker is stopping")
            found = self._resampler.resample(list(batch.values()))
            for lease, evidence in zip(list(batch), found, strict=True):
                with self._context.transaction() as tx:
                    complete(tx, lease, evidence)
                del batch[lease]
        except UnavailableError as error:
            self._retry(batch, str(error))
        except Exception as error:
            self._narrow_down(batch, error)

    def _narrow_down(self, batch: Batch, error: Exception) -> None:
        if len(batch) > 1:
            for lease, task in batch.items():
                self._run({lease: task})
            return
        foreseen = isinstance(error, SettingsError)
        reason = str(error) if foreseen else describe_fault(error)
        log.error("resampling failed: %s", reason, exc_info=not foreseen)
        self._abandon(list(batch), "failed", f"resampling failed: {reason}")

    def _retry(self, leases: Collection[Lease], reason: str) -> None:
        now, stopping = self._context.clock(), self._stop.is_set()
        if not stopping:
            log.warning("resampling of %d answers failed: %s", len(leases), reason)
        for lease in leases:
            again = now + min(_FIRST_RETRY * 4 ** (lease.attempt - 1), _LONGEST_RETRY)
            if stopping:
                self._release(lease, now, tried=False)
            elif lease.attempt < self._settings.attempts and again < lease.job.deadline:
                self._release(lease, again, tried=True)
            else:
                self._abandon([lease], "failed", f"resampling failed: {reason}")

    def _release(self, lease: Lease, free_at: datetime, *, tried: bool) -> None:
        with self._context.transaction() as tx:
            jobs.release(tx.connection, lease, free_at, tried=tried)

    def _abandon(self, leases: Sequence[Lease], outcome: Outcome, reason: str) -> None:
        with self._context.transaction() as tx:
            abandon(tx, leases, outcome, reason)

    @contextmanager
    def _renewing(self, leases: Sequence[Lease]) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(self._settings.lease.total_seconds() / 3):
                try:
                    with self._context.transaction() as tx:
                        jobs.renew(tx.connection, leases, tx.now + self._settings.lease)
                except UnavailableError as error:
                    log.warning("could not renew a lease: %s", error)

        thread = threading.Thread(target=renew, name="leases", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def worker_for_each_lane(context: Context, stop: threading.Event) -> dict[str, ResampleWorker]:
    """By task name. Each model server gets a thread, so that one that hangs delays no other."""
    names: dict[str, str] = {}
    for index, backend in enumerate(context.settings.backends):
        if name := lane_of(backend):
            names.setdefault(name, f"resampler backends[{index}]")
    lanes = {task: JobSelection(only=name) for name, task in names.items()}
    lanes["resampler"] = JobSelection(besides=tuple(names))
    models = LoadedModels()
    return {
        task: ResampleWorker(context, stop, lane=lane, models=models)
        for task, lane in lanes.items()
    }


class _StoredVariants:
    def __init__(self, context: Context) -> None:
        self._context = context

    def load(self, keys: Collection[str]) -> dict[str, tuple[str, ...]]:
        with self._context.database.read() as connection:
            return paraphrases.load(connection, keys)

    def save(self, variants: Mapping[str, Sequence[str]]) -> None:
        if variants:
            with self._context.transaction() as tx:
                keep_variants(tx, variants)
