"""Compares two releases, prompts, models or periods of a service."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from msgspec import structs
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.calibration.comparison import wording
from sidecar.calibration.comparison.explaining import finding_changes, tool_changes
from sidecar.calibration.comparison.judging import SamplePair, judge, with_trusted_labels
from sidecar.calibration.comparison.requests import openings, request_changes
from sidecar.calibration.comparison.results import SeenValue, ServiceComparison
from sidecar.domain.errors import InvalidInputError, NotFoundError
from sidecar.review.trends import releases
from sidecar.review.trends.periods import before
from sidecar.review.trends.services import newest_time
from sidecar.store import samples
from sidecar.store.samples import MODEL, Stretch

TIME = "time"
SAMPLE = 3000  # Of each side: so many labelled answers, and so many others.

_NAMED = 10
_LATELY, _BEFORE_THAT = timedelta(days=1), timedelta(days=7)

Span = tuple[datetime | None, datetime | None]  # Its end does not count.


@dataclass(frozen=True)
class ComparisonRequest:
    """A side that is None is chosen: the newest value or day, and what came before it."""

    service: str
    by: str
    values: tuple[str | None, str | None] = None, None
    spans: tuple[Span | None, Span | None] = None, None  # In place of `values`, by time.
    within: Span = None, None


def compare(
    context: Context, asked: ComparisonRequest, seen: Sequence[SeenValue] | None = None
) -> ServiceComparison:
    """`seen` saves reading the service's values again."""
    with context.database.read() as connection:
        end = min(newest_time(connection, asked.service), context.clock())
        if asked.by == TIME:
            sides = _periods(asked, end)
        else:
            if seen is None and None in asked.values:
                seen = releases.seen_values(connection, asked.service, end)
            names = _values(asked, seen or ())
            sides = [Stretch(asked.service, *asked.within, (asked.by, name)) for name in names]
        a, b = (samples.read(connection, [side], SAMPLE) for side in sides)
        for side, sample in zip(sides, (a, b), strict=True):
            if not len(sample):
                raise NotFoundError(_why_empty(connection, side, end))
        firsts = openings(a), openings(b)
        questions = samples.questions(connection, [*firsts[0].ids, *firsts[1].ids])
    thresholds = context.settings.flag.of(asked.service).thresholds
    titles = _name(sides[0]), _name(sides[1])
    pair = SamplePair(asked.service, asked.by, titles, with_trusted_labels(a, b), thresholds)
    judged = judge(pair)
    judged = structs.replace(
        judged,
        summary=wording.summary(judged),
        findings=finding_changes(pair, judged),
        tools=tool_changes(pair, judged),
        requests=request_changes(*firsts, questions),
    )
    return structs.replace(judged, notes=tuple(wording.notes(judged)))


def _values(asked: ComparisonRequest, seen: Sequence[SeenValue]) -> tuple[str, str]:
    (a, b), values = asked.values, [each for each in seen if each.by == asked.by]
    b = b or next((each.name for each in reversed(values) if each.name != a), None)
    if b and not a:
        new = next((each for each in values if each.name == b), None)
        old = releases.predecessor(values, new) if new else None
        others = (each.name for each in reversed(values) if each.name != b)
        a = old.name if old else next(others, None)
    if not (a and b):
        raise NotFoundError(
            f"there is nothing to compare by {asked.by[:100]}: {_known(asked.by, seen)}"
        )
    if a == b:
        raise InvalidInputError(f"a and b are both {a[:200]!r}; give two different values")
    return a, b


def _periods(asked: ComparisonRequest, end: datetime) -> list[Stretch]:
    first, second = asked.spans
    if second is None:
        second = (first[1] if first and first[1] else before(end, _LATELY)), None
    if first is None:
        if second[0] is None:
            raise InvalidInputError("b has no start, so give the period a too")
        first = before(second[0], _BEFORE_THAT), second[0]
    sides = [Stretch(asked.service, *first), Stretch(asked.service, *second)]
    early, late = sorted((0, 1), key=lambda n: (sides[n].since is not None, sides[n].since or end))
    start, stop = sides[late].since, sides[early].until
    if start is None or start == sides[early].since:
        raise InvalidInputError("a and b begin at the same time; give two different periods")
    # No answer may be on both sides. So 1 to 8 May against 8 to 15 May parts as the 8th begins.
    sides[early] = replace(sides[early], until=min(stop or start, start))
    return sides


def _name(side: Stretch) -> str:
    if side.value:
        return side.value[1]
    since, until = (each and f"{each:%Y-%m-%d %H:%M}" for each in (side.since, side.until))
    if since and until:
        return f"{since} to {until}"
    return f"the time since {since}" if since else f"the time before {until}"


def _why_empty(connection: Connection, side: Stretch, end: datetime) -> str:
    if side.value is None:
        return f"{side.service} has no answer in {_name(side)} (UTC)"
    (by, name), seen = side.value, releases.seen_values(connection, side.service, end)
    when = " in that time" if side.since or side.until else ""
    return f"no answer{when} has the {by[:100]} {name[:200]!r}: {_known(by, seen)}"


def _known(by: str, seen: Sequence[SeenValue]) -> str:
    if names := [each.name for each in reversed(seen) if each.by == by][:_NAMED]:
        return f"the service has {'only ' * (len(names) == 1)}{', '.join(names)}"
    keys = sorted({each.by for each in seen})[:_NAMED]
    what = "names a model" if by == MODEL else "has that tag"
    return f"no answer of the service {what}. It can be compared by {', '.join([*keys, TIME])}"
