"""Serialises work on one trace or answer between replicas, also before it has a row.

To avoid deadlocks a transaction locks traces, then answer ids, then rows.
"""

from collections.abc import Iterable

from sidecar.pipeline.context import Work
from sidecar.store.database import lock


def lock_traces(work: Work, trace_ids: Iterable[str | None]) -> None:
    lock(work.connection, "trace", filter(None, trace_ids))


def lock_answer_ids(work: Work, ids: Iterable[str | None]) -> None:
    """Our own ids, and providers' response ids."""
    lock(work.connection, "answer", filter(None, ids))
