"""Which releases a service has had, and which two of them to compare."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

from sqlalchemy import Connection

from sidecar.calibration.comparison.results import SeenValue
from sidecar.review.trends.periods import before
from sidecar.store import samples
from sidecar.store.samples import MODEL, Stretch

# What counts as a new release, the first being the most telling.
WATCHED = ("release", "prompt", MODEL)
SAMPLE_BY_AGE = 1000

_AGES = (timedelta(days=7), timedelta(days=1), timedelta(hours=1))
_TRIED_OUT = 30  # Answers. A value with fewer is no yardstick for the next.


def by_age(connection: Connection, whole: Stretch, end: datetime) -> list[Stretch]:
    """Heavy traffic is cut into ever shorter stretches, so that recent answers are seen closely."""
    if samples.holds_at_most(connection, whole, 2 * SAMPLE_BY_AGE):
        return [whole]
    cuts = [before(end, age) for age in _AGES]
    edges = [whole.since, *(cut for cut in cuts if not whole.since or cut > whole.since), None]
    return [Stretch(whole.service, since, until) for since, until in pairwise(edges)]


def size_for(stretches: Sequence[Stretch]) -> int:
    return SAMPLE_BY_AGE if len(stretches) > 1 else 2 * SAMPLE_BY_AGE


def seen_values(connection: Connection, service: str, end: datetime) -> list[SeenValue]:
    stretches = by_age(connection, Stretch(service), end)
    return samples.seen_values(connection, stretches, size_for(stretches))


def predecessor(values: Sequence[SeenValue], new: SeenValue) -> SeenValue | None:
    """The value that ran last before another began. After a rollback, that is the older one."""
    earlier = [each for each in values[: values.index(new)] if each.by == new.by]
    return max(
        earlier,
        key=lambda each: (each.answers >= _TRIED_OUT, min(each.last, new.first), each.first),
        default=None,
    )


def worth_marking(values: Sequence[SeenValue]) -> list[SeenValue]:
    """Not those that were there from the start, nor a prompt or model that came with a release."""
    oldest = {each.by: each for each in reversed(values)}
    by_start: dict[datetime, SeenValue] = {}
    for each in sorted(values, key=lambda each: WATCHED.index(each.by)):
        if each is not oldest[each.by]:
            by_start.setdefault(each.first, each)
    return [by_start[start] for start in sorted(by_start)]
