"""Works out where a service stands: its latest change, its new releases, and its charts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
from sqlalchemy import Connection

from sidecar.answers.context import Context
from sidecar.calibration.comparison.changes import latest_change, longest_pause
from sidecar.calibration.comparison.intervals import labelled_error_rate, means_of
from sidecar.calibration.comparison.judging import (
    LEAST_MEASURED,
    WATCHING,
    SamplePair,
    judge,
    with_trusted_labels,
)
from sidecar.calibration.comparison.results import SeenValue, ServiceComparison, ServiceTrend
from sidecar.calibration.comparison.sample import AnswerSample
from sidecar.calibration.comparison.series import error_rate_points, trouble_points
from sidecar.calibration.comparison.trouble import trouble_scores
from sidecar.calibration.rates import trusted
from sidecar.config.flag import ThresholdSettings
from sidecar.review.trends import releases
from sidecar.review.trends.periods import PERIODS, before
from sidecar.store import samples
from sidecar.store.samples import MODEL, Stretch
from sidecar.store.trends import ServiceState, StoredTrend

# A new release is also held against this much of its predecessor.
_NEW_FOR = timedelta(days=7)
_WITHDRAWN_AFTER = timedelta(hours=1)
_WATCHED_SAMPLE = 2000
_NEWEST_LABELS = 300
_MOST_RELEASES = 40


def assess(context: Context, service: str, state: ServiceState) -> StoredTrend:
    """`state` was read before this call, so that whatever comes meanwhile makes it outdated."""
    now, thresholds = context.clock(), context.settings.flag.of(service).thresholds
    if state.newest is None:
        return StoredTrend(now, state, None)
    end = min(state.newest, now)
    with context.database.read() as connection:
        window = Stretch(service, before(end, context.settings.calibration.window))
        stretches = releases.by_age(connection, window, end)
        size = releases.size_for(stretches)
        sample = samples.read(connection, stretches, size)
        seen = samples.seen_values(connection, stretches, size)
        seen = [each for each in seen if each.by in releases.WATCHED]
        pairs = list(_new_releases(connection, service, seen, thresholds, end, now))
    if not len(sample):
        return StoredTrend(now, state, None)
    watched = tuple(judge(pair, WATCHING) for pair in pairs)
    sample = replace(sample, traffic=trusted(sample.traffic))
    return StoredTrend(now, state, _trend(service, sample, thresholds, seen, watched, end))


def _trend(
    service: str,
    sample: AnswerSample,
    thresholds: ThresholdSettings,
    seen: Sequence[SeenValue],
    watched: tuple[ServiceComparison, ...],
    end: datetime,
) -> ServiceTrend:
    traffic, change = sample.traffic, latest_change(service, sample, thresholds)
    # Half a millisecond earlier, since times are rounded.
    cut = change.b.since.timestamp() - 5e-4 if change else None
    lately = sample.between(cut) if cut else sample
    label_times = np.sort(lately.traffic.time[lately.traffic.labelled])
    if not change and len(label_times) > _NEWEST_LABELS:
        lately = lately.between(label_times[-_NEWEST_LABELS])
    shown = {each.seconds: sample.between(each.start(end).timestamp()) for each in PERIODS.values()}
    return ServiceTrend(
        service=service,
        answers=round(traffic.mass.sum()),
        change=change,
        error_rate=labelled_error_rate(lately),
        trouble_score=means_of([(lately, *trouble_scores(lately, thresholds))])[0],
        new_releases=watched,
        releases=tuple(releases.worth_marking(seen)[-_MOST_RELEASES:]),
        longest_pause=longest_pause(traffic.time[traffic.time <= end.timestamp() + 1]),
        error_rates={key: error_rate_points(part, cut) for key, part in shown.items()},
        trouble_scores={key: trouble_points(part, cut, thresholds) for key, part in shown.items()},
    )


def _new_releases(
    connection: Connection,
    service: str,
    seen: Sequence[SeenValue],
    thresholds: ThresholdSettings,
    end: datetime,
    now: datetime,
) -> Iterator[SamplePair]:
    """The newest value of each watched key, while it is new and still answers."""
    for by in releases.WATCHED:
        tried = [each for each in seen if each.by == by and each.answers >= LEAST_MEASURED]
        new = tried[-1] if tried else None
        if not new or now - new.first > _NEW_FOR or end - new.last > _WITHDRAWN_AFTER:
            continue
        old = releases.predecessor(seen, new)
        # A service may use several models side by side, for different work.
        if not old or (by == MODEL and new.first - old.first < _WITHDRAWN_AFTER):
            continue
        since = before(new.first, _NEW_FOR)
        sides = (Stretch(service, since, value=(by, each.name)) for each in (old, new))
        a, b = (samples.read(connection, [side], _WATCHED_SAMPLE) for side in sides)
        # A rare value may be much older than its first sighting in a sample.
        if len(a) and len(b) and now.timestamp() - b.traffic.time.min() <= _NEW_FOR.total_seconds():
            names = old.name, new.name
            yield SamplePair(service, by, names, with_trusted_labels(a, b), thresholds)
