"""The charts of one service over a period, with its releases marked."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from sidecar.calibration.comparison import wording
from sidecar.calibration.comparison.results import SeenValue, ServiceTrend, TrendPoint
from sidecar.review.trends.periods import EPOCH
from sidecar.review.trends.releases import WATCHED
from sidecar.web.pages import formats, words
from sidecar.web.pages.charts import Axis, Chart, Column, Dot, Event, Line, axis, share_axis
from sidecar.web.pages.traffic import TrafficSummary

_FINDINGS_DRAWN = 4
_BEHIND_A_SHARE = 20  # Sampled answers. Steps are joined until they hold so many.
_ROOM_FOR_A_NAME = 0.3  # Of the plot's width.
_LONGEST_NAME = 12


class TrendCharts:
    """`traffic` is that of the one service."""

    def __init__(self, traffic: TrafficSummary, trend: ServiceTrend | None) -> None:
        self._traffic, self._trend, self._period = traffic, trend, traffic.period
        self._steps = traffic.steps()
        self._starts = [traffic.since + n * self._period.step for n in range(self._period.steps)]
        self.releases = [
            each
            for each in (trend.releases if trend else ())
            if 0 <= self._place(each.first) <= self._period.steps
        ]
        time = Axis("Time (UTC)", 0, self._period.steps, self._ticks())
        self._chart = partial(Chart, x=time, events=self._events(self.releases))

    def all(self) -> list[Chart]:
        """Those that have something to show."""
        charts = (self._error_rate(), self._trouble(), self._flags(), self._findings())
        return [chart for chart in charts if chart]

    def _error_rate(self) -> Chart | None:
        points = self._shown(self._trend.error_rates if self._trend else {})
        if not points:
            return None
        about = "From labels, weighted to stand for all answers."
        y = share_axis("Share wrong", max(each.high for each in points))
        return self._estimates("Error rate", about, "Labels", y, formats.percent, points)

    def _trouble(self) -> Chart | None:
        points = self._shown(self._trend.trouble_scores if self._trend else {})
        if not points:
            return None
        about = "What the signals found, from 0 to 100. It needs no labels, and is no error rate."
        write = partial(wording.figure, "signals")
        y = axis("Points", 0, max(each.high for each in points), write, least_step=0.01)
        return self._estimates("Trouble score", about, "Answers read", y, write, points)

    def _estimates(
        self,
        title: str,
        about: str,
        counted: str,
        y: Axis,
        write: Callable[[float], str],
        points: Sequence[TrendPoint],
    ) -> Chart:
        dots, rows = [], []
        for each in points:
            span = formats.moment(each.since), formats.moment(each.until)
            figure = f"{write(each.estimate)} ({write(each.low)} to {write(each.high)})"
            name = "{} to {}: {}".format(*span, figure)
            dots.append(Dot(self._place(each.middle), each.estimate, each.low, each.high, name))
            rows.append([" to ".join(span), f"{each.count:,}", figure])
        return self._chart(
            title=title,
            summary=about,
            y=y,
            legend=[("found", "With its 95% interval")],
            lines=[Line("found", [(dot.x, dot.y) for dot in dots])],
            dots=dots,
            headers=["Time", counted, title],
            rows=rows,
        )

    def _flags(self) -> Chart | None:
        if not self._traffic.cells:
            return None
        rows, columns = [], []
        for step, (start, part) in enumerate(zip(self._starts, self._steps, strict=True)):
            counts = part.count(), part.count(True)
            rows.append([formats.moment(start), *map(formats.count, counts)])
            title = "{}: {} in all, {} flagged".format(*rows[-1])
            columns += [
                Column(kind, step + 0.12, step + 0.88, count.value, title)
                for kind, count in zip(("all", "flagged"), counts, strict=True)
                if count.value
            ]
        return self._chart(
            title="Answers and flags",
            summary="A flag marks what is unusual at the time, so a lasting fault may fade here.",
            y=axis("Answers", 0, max(each.height for each in columns), _short, least_step=1),
            legend=[("all", "All answers"), ("flagged", "Flagged")],
            columns=columns,
            headers=["From", "Answers", "Flagged"],
            rows=rows,
        )

    def _findings(self) -> Chart | None:
        found = self._traffic.findings()
        codes = sorted(found, key=lambda code: -found[code] / (2 if words.is_note(code) else 1))
        if not (codes := codes[:_FINDINGS_DRAWN]):
            return None
        lines: list[list[tuple[float, float]]] = [[] for _ in codes]
        rows, runs = [], self._joined_steps()
        for steps in runs:
            parts = [self._steps[step] for step in steps]
            size, counts = sum(part.seen() for part in parts), [part.findings() for part in parts]
            shares = [sum(each.get(code, 0) for each in counts) / size for code in codes]
            start, end = steps[0] + 0.1, steps[-1] + 0.9
            places = [(start + end) / 2] if len(runs) > 1 else [start, end]
            for line, share in zip(lines, shares, strict=True):
                line += [(place, share) for place in places]
            rows.append([formats.moment(self._starts[steps[0]]), *map(formats.percent, shares)])
        kinds = [f"series-{number}" for number in range(len(codes))]
        return self._chart(
            title="Findings",
            summary="The share of answers with each of the commonest findings.",
            y=share_axis("Share of answers", max(up for line in lines for _, up in line)),
            legend=list(zip(kinds, map(words.finding, codes), strict=True)),
            lines=list(map(Line, kinds, lines)),
            headers=["From", *map(words.finding, codes)],
            rows=rows,
        )

    def _joined_steps(self) -> list[list[int]]:
        least = max(_BEHIND_A_SHARE, self._traffic.sample_size() // 15)
        runs: list[list[int]] = [[]]
        held = 0
        for step, part in enumerate(self._steps):
            if part.cells:
                if held >= least:
                    runs.append([])
                    held = 0
                runs[-1].append(step)
                held += part.sample_size()
        if len(runs) > 1 and held < _BEHIND_A_SHARE:
            runs[-2:] = [runs[-2] + runs[-1]]
        return runs

    def _shown(self, points: dict[int, tuple[TrendPoint, ...]]) -> list[TrendPoint]:
        own = points.get(self._period.seconds, ())
        return [each for each in own if each.middle >= self._traffic.since]

    def _place(self, time: datetime) -> float:
        return (time - self._traffic.since) / self._period.step

    def _ticks(self) -> list[tuple[float, str]]:
        spacing = self._period.step * self._period.steps_a_tick
        return [
            (step, start.strftime(self._period.tick_format))
            for step, start in enumerate(self._starts)
            if not (start - EPOCH) % spacing
        ]

    def _events(self, releases: Sequence[SeenValue]) -> list[Event]:
        """Where names would collide, that of a release stays, and then the newest."""
        events: list[Event] = []
        room = _ROOM_FOR_A_NAME * self._period.steps
        for each in sorted(releases, key=lambda e: (WATCHED.index(e.by), -e.first.timestamp())):
            x = self._place(each.first)
            # A name near the right edge is written leftwards, and so needs room on that side.
            fits = all(
                abs(other.x - x)
                >= room * (1.7 if max(x, other.x) > 0.8 * self._period.steps else 1)
                for other in events
                if other.name
            )
            title = f"{each.by.capitalize()} {each.name}, from {formats.moment(each.first)}"
            events.append(Event(x, formats.cut(each.name, _LONGEST_NAME) if fits else None, title))
        return events


def _short(number: float) -> str:
    size, suffix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / size:g}{suffix}"
