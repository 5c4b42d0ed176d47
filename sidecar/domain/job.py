"""A durable order to resample one answer."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

# `grouping` asks only for the meanings of the samples that a record brought.
Cause = Literal["requested", "audit", "always", "missing", "near", "grouping"]
Outcome = Literal["done", "failed", "shed", "expired", "superseded"]

OUTCOMES: tuple[Outcome, ...] = ("done", "failed", "shed", "expired", "superseded")


class Job(Struct, frozen=True, kw_only=True):
    answer_id: str
    revision: int  # A result for another revision of the answer is dropped.
    cause: Cause
    priority: float  # The highest runs first and is shed last.
    created_at: datetime
    deadline: datetime
    lane: str = ""  # Names its model server; empty when it has none.

    @property
    def protected(self) -> bool:
        """It may use the part of the budget that is kept back from other jobs."""
        return self.cause in ("requested", "audit")


class JobSelection(Struct, frozen=True):
    """The jobs that one thread of a worker takes: those of one name, or all besides some."""

    only: str | None = None
    besides: tuple[str, ...] = ()


EVERY_JOB = JobSelection()


class Lease(Struct, frozen=True):
    """A job in a worker's hands. Only the holder of the token can end it."""

    job: Job
    token: str
    attempt: int


class Backlog(Struct, frozen=True):
    depth: int
    oldest: datetime | None
