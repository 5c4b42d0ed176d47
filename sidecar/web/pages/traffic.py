"""The figures and the chart of a period's traffic."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

from sqlalchemy import Connection

from sidecar.store import overview
from sidecar.store.overview import Cell
from sidecar.store.review_queue import Count
from sidecar.web.pages import formats
from sidecar.web.pages.charts import Axis, Chart, Column, axis

PeriodName = Literal["1h", "24h", "7d", "30d"]


@dataclass(frozen=True)
class Period:
    title: str
    step: timedelta
    steps: int
    steps_a_tick: int
    tick_format: str


PERIODS: dict[PeriodName, Period] = {
    "1h": Period("hour", timedelta(minutes=2), 30, 10, "%H:%M"),
    "24h": Period("24 hours", timedelta(hours=1), 24, 6, "%H:%M"),
    "7d": Period("7 days", timedelta(hours=6), 28, 8, "%d %b"),
    "30d": Period("30 days", timedelta(days=1), 30, 7, "%d %b"),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class TrafficSummary:
    """`stopped_at` is set when no answer is recent: the period then ends with the last one."""

    period: Period
    since: datetime
    stopped_at: datetime | None
    sampled: float
    cells: list[Cell]

    def seen(self, *flags: bool) -> int:
        """The size of the sample, or of its part that has one of these flags."""
        return sum(cell.count for cell in self.cells if not flags or cell.flagged in flags)

    def count(self, *flags: bool) -> Count:
        return self.scaled(self.seen(*flags))

    def scaled(self, seen: int) -> Count:
        return Count(round(seen / self.sampled), exact=self.sampled == 1)

    def flagged_share(self) -> float | None:
        """Among the answers that could be judged."""
        judged = self.seen(True, False)
        return self.seen(True) / judged if judged else None

    def coverage(self, score: str | None = None) -> float:
        """The share of answers that have a score; with none named, that could be judged."""
        if score is None:
            return self.seen(True, False) / max(self.seen(), 1)
        return sum(cell.with_score[score] for cell in self.cells) / max(self.seen(), 1)

    def signals_share(self) -> float:
        """Of answers that have the free signals."""
        return sum(cell.with_signals for cell in self.cells) / max(self.seen(), 1)

    def findings(self, *flags: bool) -> Counter[str]:
        """How many answers of the sample, or of its part with one of these flags, have a code."""
        found: Counter[str] = Counter()
        for cell in self.cells:
            if not flags or cell.flagged in flags:
                found.update(dict.fromkeys(cell.findings, cell.count))
        return found


def read_traffic(
    connection: Connection, period: Period, service: str | None, now: datetime
) -> TrafficSummary | None:
    newest = overview.newest_time(connection, service)
    if newest is None:
        return None
    stopped_at = newest if newest < _start(period, now) else None
    since = _start(period, stopped_at or now)
    sample = overview.sample_of(connection, since, service)
    cells = overview.cells(connection, sample, since, period.step)
    return TrafficSummary(period, since, stopped_at, sample.share, cells)


def _start(period: Period, end: datetime) -> datetime:
    whole_steps = max(0, (end - _EPOCH) // period.step - period.steps + 1)
    return _EPOCH + whole_steps * period.step


def chart_of(traffic: TrafficSummary) -> Chart:
    period = traffic.period
    totals, flagged = [0] * period.steps, [0] * period.steps
    for cell in traffic.cells:
        step = min(cell.step, period.steps - 1)  # An app's clock may be ahead.
        totals[step] += cell.count
        flagged[step] += cell.count if cell.flagged else 0
    starts = [traffic.since + step * period.step for step in range(period.steps)]
    rows, columns = [], []
    for step, start in enumerate(starts):
        counts = traffic.scaled(totals[step]), traffic.scaled(flagged[step])
        rows.append([formats.moment(start), *map(formats.count, counts)])
        title = "{}: {} in all, {} flagged".format(*rows[-1])
        columns += [
            Column(kind, step + 0.12, step + 0.88, count.value, title)
            for kind, count in zip(("all", "flagged"), counts, strict=True)
            if count.value
        ]
    highest = max((column.height for column in columns), default=1)
    return Chart(
        title="Traffic",
        summary=f"The busiest stretch began {formats.moment(starts[totals.index(max(totals))])}.",
        x=Axis("Time (UTC)", 0, period.steps, _ticks(period, starts)),
        y=axis("Answers", 0, highest, _short, least_step=1),
        legend=[("all", "All answers"), ("flagged", "Flagged")],
        columns=columns,
        headers=["From", "Answers", "Flagged"],
        rows=rows,
    )


def _ticks(period: Period, starts: list[datetime]) -> list[tuple[float, str]]:
    spacing = period.step * period.steps_a_tick
    return [
        (step, start.strftime(period.tick_format))
        for step, start in enumerate(starts)
        if not (start - _EPOCH) % spacing
    ]


def _short(number: float) -> str:
    size, suffix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{number / size:g}{suffix}"
