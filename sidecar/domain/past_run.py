"""What is remembered of a run, so that later runs of similar requests can be compared with it."""

from datetime import datetime

from msgspec import Struct

from sidecar.domain.ids import digest


class RunSketch(Struct, frozen=True, omit_defaults=True):
    """All numbers are unsigned 32-bit hashes of users' words, and count as text for privacy."""

    request: tuple[int, ...] = ()  # The distinct terms of what the user asked for.
    tools: tuple[str, ...] = ()  # Those that it called with success.
    decisions: tuple[int, ...] = ()  # Its calls' short arguments.
    reply: tuple[int, ...] = ()  # The values and terms of its reply.
    turns: int = 1


class Neighbour(Struct, frozen=True):
    similarity: float  # The cosine of the two requests' terms, weighted by their rarity.
    sketch: RunSketch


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
