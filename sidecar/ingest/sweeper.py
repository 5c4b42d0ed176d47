"""Acts on what has waited long enough: quiet traces, overdue answers and old pending labels."""

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from sidecar.answers.arrival_log import KEPT_FOR
from sidecar.answers.context import Context
from sidecar.answers.dead_letters.storing import describe_fault, store_dead_letters
from sidecar.answers.feedback import own_signals, verdicts
from sidecar.answers.locks import lock_traces
from sidecar.answers.settling import settle_overdue
from sidecar.domain.errors import UnavailableError
from sidecar.ingest.staging import TRACES_AT_ONCE, score_quiet
from sidecar.store import arrivals, feedback, traces
from sidecar.store.dead_letters import DeadLetter
from sidecar.traces.packing import as_document

log = logging.getLogger(__name__)

_ANSWERS_AT_ONCE = 200
_FINISHED_AT_ONCE = 2000
_CHECK_LIMITS_EVERY = timedelta(seconds=15)


class Sweeper:
    """Any number of replicas may sweep at once."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._limits_checked: datetime | None = None
        self._overflow: datetime | None = None

    def step(self) -> bool:
        now, ingest = self._context.clock(), self._context.settings.ingest
        if self._limits_checked is None or now - self._limits_checked >= _CHECK_LIMITS_EVERY:
            self._check_limits(now)
        close_before = max(filter(None, [now - ingest.revision_window, self._overflow]))
        scored = self._sweep(now - ingest.idle_timeout, closing=False)
        with self._context.transaction() as tx:
            stopped_at = traces.remove_finished(tx.connection, close_before, _FINISHED_AT_ONCE)
        closed = self._sweep(stopped_at or close_before, closing=True)
        with self._context.transaction() as tx:
            settled = settle_overdue(tx, _ANSWERS_AT_ONCE)
        return bool(stopped_at) or scored or closed or settled == _ANSWERS_AT_ONCE

    def _check_limits(self, now: datetime) -> None:
        settings = self._context.settings
        with self._context.database.read() as connection:
            self._overflow = traces.overflow_time(connection, settings.ingest.max_pending_traces)
        with self._context.transaction() as tx:
            expired = feedback.expire_pending(tx.connection, now - settings.feedback.pending_for)
            tx.changes.feedback["expired"] += len(expired)
            own_signals.expire(tx)
            arrivals.expire(tx.connection, now - KEPT_FOR)
        with self._context.transaction() as tx:
            verdicts.apply_again(tx, self._limits_checked or now - _CHECK_LIMITS_EVERY, now)
        self._limits_checked = now

    def _sweep(self, since: datetime, closing: bool) -> bool:
        """Says whether more may be due."""
        with self._context.database.read() as connection:
            trace_ids = traces.quiet_since(connection, since, not closing, TRACES_AT_ONCE)
        left = bool(trace_ids) and self._score(trace_ids, since, closing)
        return left or len(trace_ids) == TRACES_AT_ONCE

    def _score(self, trace_ids: Sequence[str], since: datetime, closing: bool) -> bool:
        """An unforeseen error is narrowed down to its trace, so that it cannot block the rest."""
        try:
            with self._context.in_flight.long_traces(), self._context.transaction() as tx:
                return score_quiet(tx, trace_ids, since, closing)
        except UnavailableError:
            raise
        except Exception as error:
            if len(trace_ids) == 1:
                log.exception("failed on trace %s", trace_ids[0])
                self._set_aside(trace_ids[0], describe_fault(error))
                return False
        for trace_id in trace_ids:
            self._score([trace_id], since, closing)
        return False

    def _set_aside(self, trace_id: str, reason: str) -> None:
        with self._context.transaction() as tx:
            lock_traces(tx, [trace_id])
            pack = traces.packs(tx.connection, [trace_id])[trace_id]
            if traces.remove(tx.connection, [trace_id]):
                store_dead_letters(tx, [DeadLetter(reason, as_document(pack), tx.now)])
