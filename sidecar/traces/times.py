"""Which of the times that apps report can be believed."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from sidecar.domain.steps import TurnStep
from sidecar.domain.turn import Turn

# Earlier times are in another unit, or from an unset clock.
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EARLIEST_NANOSECONDS = int(EARLIEST.timestamp()) * 10**9
# How far a sender's clock may be off, and how long a record that is sent at once may take.
_SKEW = timedelta(minutes=5)
_ODD_ZONES = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_ZONES = tuple(timedelta(hours=hours) for hours in (*range(-12, 15), *_ODD_ZONES))


def time_of(nanoseconds: int) -> datetime | None:
    if nanoseconds <= _EARLIEST_NANOSECONDS:
        return None
    return _EPOCH + timedelta(microseconds=nanoseconds // 1000)


def timed(turn: Turn, now: datetime) -> Turn:
    """The turn as it is received at `now`. Without a time it takes that of its receipt."""
    if turn.time is None:
        return turn
    if turn.zone_unknown:
        # A time that is the present in some zone was written in that zone.
        ahead = turn.time - now
        if zones := [zone for zone in _ZONES if abs(ahead - zone) <= _SKEW]:
            return replace(turn, time=turn.time - zones[0], zone_unknown=False)
    if turn.time - now <= _SKEW:
        return turn
    return replace(turn, time=None, zone_unknown=False, steps=tuple(map(_untimed, turn.steps)))


def _untimed(step: TurnStep) -> TurnStep:
    return replace(step, start=None, end=None)
