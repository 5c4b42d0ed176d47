"""Serialises work on one trace or answer between replicas, also before it has a row.

To avoid deadlocks a transaction locks traces, then answer ids, then rows.
"""

from collections.abc import Iterable

from sidecar.answers.context import Transaction
from sidecar.store.database import lock


def lock_traces(tx: Transaction, trace_ids: Iterable[str | None]) -> None:
    lock(tx.connection, "trace", filter(None, trace_ids))


def lock_answer_ids(tx: Transaction, ids: Iterable[str | None]) -> None:
    """Our own ids, and providers' response ids."""
    lock(tx.connection, "answer", filter(None, ids))
