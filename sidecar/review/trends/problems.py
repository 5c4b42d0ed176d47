"""What goes wrong most: a service's doubtful and wrong answers, in groups."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

import numpy as np

from sidecar.answers.context import Context
from sidecar.calibration.comparison.intervals import mean_of
from sidecar.calibration.comparison.judging import direction
from sidecar.calibration.comparison.requests import key_words, troubled_kinds
from sidecar.calibration.comparison.results import Direction
from sidecar.calibration.comparison.sample import AnswerSample, rows_by_name
from sidecar.calibration.features import DOUBT_FEATURE
from sidecar.calibration.report import difference
from sidecar.calibration.traffic import FLAGGED, Mask, totals
from sidecar.domain.answer import StoredAnswer
from sidecar.review.trends.periods import ShownPeriod, before
from sidecar.review.trends.services import newest_time
from sidecar.store import answers, samples
from sidecar.store.filters import among_ids
from sidecar.store.review_queue import Count
from sidecar.store.samples import Stretch

SAMPLE = 2000
_MOST_GROUPS = 6
_MOST_NAMES = 200
_EXAMPLES = 2
_TAIL = 0.005  # Many groups are tested at once.


@dataclass(frozen=True)
class ProblemGroup:
    """`key` and `value` are the filter that finds its answers, and `words` name a kind."""

    key: str
    value: str
    words: tuple[str, ...]
    troubled: Count
    wrong: int  # Labelled so.
    rate: float  # The share of its own answers that is doubtful or wrong.
    share: float  # Of all answers: those with the finding, or else its flagged ones.
    share_before: float | None
    trend: Direction
    steps: list[float]  # Its doubtful and wrong answers over the period.
    examples: list[str]


@dataclass(frozen=True)
class Problems:
    since: datetime
    stopped_at: datetime | None
    answers: Count
    troubled: Count
    groups: list[ProblemGroup]
    examples: dict[str, StoredAnswer]


def problems_of(context: Context, service: str, period: ShownPeriod) -> Problems:
    with context.database.read() as connection:
        since, stopped_at = period.around(newest_time(connection, service), context.clock())
        stretches = Stretch(service, before(since, period.length), since), Stretch(service, since)
        sample = samples.read(connection, stretches, SAMPLE)
        grouping = _Grouping(sample, samples.questions(connection, list(sample.ids)), since, period)
        groups = list(grouping.groups())
        ids = {each for group in groups for each in group.examples}
        examples = answers.newest(connection, [among_ids(ids)], len(ids)) if ids else []
    counts = grouping.count(grouping.current), grouping.count(grouping.troubled)
    return Problems(since, stopped_at, *counts, groups, {each.id: each for each in examples})


class _Grouping:
    """The sample also holds the period before, for the trend."""

    def __init__(
        self, sample: AnswerSample, questions: dict[str, str], since: datetime, period: ShownPeriod
    ) -> None:
        self._questions = questions
        self._quoted: set[str] = set()
        self._sample, self._period, traffic = sample, period, sample.traffic
        self._age = traffic.time - since.timestamp()
        self._flagged = traffic.flag == FLAGGED
        self.current: Mask = self._age >= 0
        wrong_or_doubted = np.where(traffic.labelled, traffic.wrong == 1, self._flagged)
        self.troubled: Mask = self.current & wrong_or_doubted

    def count(self, rows: Mask) -> Count:
        mass = self._sample.traffic.mass
        return Count(round(mass[rows].sum()), exact=not (mass[self.current] > 1).any())

    def groups(self) -> Iterator[ProblemGroup]:
        sample, mass = self._sample, self._sample.traffic.mass
        if not self.troubled.any():
            return
        named = {
            "finding": sample.findings,
            "tool": sample.tools,
            "class": sample.predicted,
        }
        for key, names in named.items():
            found = rows_by_name(names, _MOST_NAMES)
            sizes = {name: mass[rows & self.troubled].sum() for name, rows in found.items()}
            for name in sorted(sizes, key=lambda name: -sizes[name])[:_MOST_GROUPS]:
                if sizes[name]:
                    yield self._group(key, (name,), found[name])
        words, now = key_words(sample, self._questions), self.current
        kinds = troubled_kinds(words[now], mass[now], self.troubled[now], _MOST_GROUPS)
        groups = (
            self._group("q", kind.words, np.array([kind.words[0] in each for each in words]))
            for kind in kinds
        )
        yield from sorted(groups, key=lambda group: -group.troubled.value)

    def _group(self, key: str, words: tuple[str, ...], rows: Mask) -> ProblemGroup:
        sample, traffic, period = self._sample, self._sample.traffic, self._period
        own = rows & self.troubled
        # Labels come late, and would make every group look better lately.
        tracked = rows if key == "finding" else rows & self._flagged
        earlier, now = (
            mean_of(sample, tracked, traffic.mass * side, _TAIL)
            for side in (~self.current, self.current)
        )
        step = np.minimum(self._age[own] // period.step.total_seconds(), period.steps - 1)
        return ProblemGroup(
            key=key,
            value=words[0],
            words=words,
            troubled=self.count(own),
            wrong=round(traffic.mass[own & traffic.labelled].sum()),
            rate=traffic.share(own, rows & self.current),
            share=now.estimate or 0.0,
            share_before=earlier.estimate,
            trend=direction(difference(earlier, now)),
            steps=totals(step.astype(np.intp), traffic.mass[own], period.steps).tolist(),
            examples=self._examples(own),
        )

    def _examples(self, rows: Mask) -> list[str]:
        """Those known to be wrong, and then the most doubtful; of requests not yet shown."""
        sample, places = self._sample, np.flatnonzero(rows)
        doubt = np.nan_to_num(sample.traffic.column(DOUBT_FEATURE)) + sample.traffic.labelled
        by_request: dict[str, str] = {}
        for key in sample.ids[places[np.argsort(-doubt[places], kind="stable")]]:
            by_request.setdefault(self._questions.get(key, key), key)
        requests = sorted(by_request, key=self._quoted.__contains__)[:_EXAMPLES]
        self._quoted.update(requests)
        return [by_request[each] for each in requests]
