"""A run as the index of past runs keeps it."""

from datetime import datetime

from msgspec import Struct

from sidecar.domain.ids import digest
from sidecar.domain.past_run import RunSketch


class IndexedRun(Struct, frozen=True, omit_defaults=True, kw_only=True):
    key: str  # See `run_key`.
    service: str
    time: datetime
    arrival: int  # Orders runs that have the same time.
    received_at: datetime
    session: int = 0  # A digest of its session id; 0 when it has none.
    exchange: int = 0  # A digest of its question and reply.
    follows: tuple[int, ...] = ()  # The same for the earlier turns in its messages.
    sketch: RunSketch


def run_key(answer_id: str) -> str:
    """Replicas are told of an erasure by this digest, since an id may name a person."""
    return digest("run", answer_id)[:16]
