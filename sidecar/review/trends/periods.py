"""The periods that the pages offer."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

PeriodName = Literal["1h", "24h", "7d", "30d"]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


@dataclass(frozen=True)
class ShownPeriod:
    title: str
    step: timedelta
    steps: int
    steps_a_tick: int
    tick_format: str

    @property
    def length(self) -> timedelta:
        return self.step * self.steps

    @property
    def seconds(self) -> int:
        return int(self.length.total_seconds())

    def start(self, end: datetime) -> datetime:
        """On a whole step, so that the last step holds `end`."""
        return EPOCH + max(0, (end - EPOCH) // self.step - self.steps + 1) * self.step

    def around(self, newest: datetime, now: datetime) -> tuple[datetime, datetime | None]:
        """Its start; and, when no answer is that recent, the newest one, with which it ends."""
        stopped_at = newest if newest < self.start(now) else None
        return self.start(stopped_at or now), stopped_at


PERIODS: dict[PeriodName, ShownPeriod] = {
    "1h": ShownPeriod("hour", timedelta(minutes=2), 30, 10, "%H:%M"),
    "24h": ShownPeriod("24 hours", timedelta(hours=1), 24, 6, "%H:%M"),
    "7d": ShownPeriod("7 days", timedelta(hours=6), 28, 8, "%d %b"),
    "30d": ShownPeriod("30 days", timedelta(days=1), 30, 7, "%d %b"),
}


def before(moment: datetime, span: timedelta) -> datetime:
    """An app's clock may stand at the start of the calendar."""
    return max(moment, datetime.min.replace(tzinfo=UTC) + span) - span
