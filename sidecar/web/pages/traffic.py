"""The figures of a period's traffic."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypeVar

from sqlalchemy import Connection

from sidecar.review.trends.periods import ShownPeriod
from sidecar.store import overview
from sidecar.store.overview import Cell
from sidecar.store.review_queue import Count

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class TrafficSummary:
    """`stopped_at` is set when no answer is recent: the period then ends with the last one."""

    period: ShownPeriod
    since: datetime
    stopped_at: datetime | None
    cells: list[Cell]

    @property
    def is_exact(self) -> bool:
        return all(cell.sampled == cell.answers for cell in self.cells)

    def sample_size(self) -> int:
        return sum(cell.sampled for cell in self.cells)

    def split(self, key: Callable[[Cell], Key]) -> dict[Key, "TrafficSummary"]:
        """A key that no cell has gives a summary of nothing."""
        parts: dict[Key, TrafficSummary] = defaultdict(lambda: replace(self, cells=[]))
        for cell in self.cells:
            parts[key(cell)].cells.append(cell)
        return parts

    def steps(self) -> list["TrafficSummary"]:
        last = self.period.steps - 1  # An app's clock may be ahead.
        parts = self.split(lambda cell: min(cell.step, last))
        return [parts[step] for step in range(self.period.steps)]

    def by_tool(self) -> dict[str, "TrafficSummary"]:
        """By the first tool of each answer, the commonest first."""
        parts = sorted(self.split(lambda cell: cell.tool).items(), key=lambda each: -each[1].seen())
        return {tool: part for tool, part in parts if tool}

    def troubled(self) -> "TrafficSummary":
        """The answers that are labelled incorrect, or flagged and not labelled."""
        return self.split(lambda c: bool(c.flagged) if c.label is None else not c.label)[True]

    def seen(self, *flags: bool) -> float:
        """All answers, or those that have one of these flags."""
        return sum(cell.answers for cell in self.cells if not flags or cell.flagged in flags)

    def count(self, *flags: bool) -> Count:
        return self.counted(self.seen(*flags))

    def counted(self, answers: float) -> Count:
        return Count(round(answers), exact=self.is_exact)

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

    def findings(self, *flags: bool) -> dict[str, float]:
        """How many answers, or of those with one of these flags, have each code; most first."""
        found: dict[str, float] = defaultdict(float)
        for cell in self.cells:
            for code in cell.findings if not flags or cell.flagged in flags else ():
                found[code] += cell.answers
        return dict(sorted(found.items(), key=lambda each: (-each[1], each[0])))


def read_traffic(
    connection: Connection, period: ShownPeriod, newest: Mapping[str, datetime], now: datetime
) -> TrafficSummary:
    """`newest` has the time of each service's newest answer."""
    since, stopped_at = period.around(max(newest.values()), now)
    active = [service for service, time in newest.items() if time >= since]
    cells = overview.cells(
        connection, overview.sample_of(connection, since, active), since, period.step
    )
    return TrafficSummary(period, since, stopped_at, cells)
