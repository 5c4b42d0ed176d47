"""One score, or the reason why there is none."""

from msgspec import Struct


class ScoreValue(Struct, frozen=True):
    value: float | None = None
    method: str | None = None
    reason: str | None = None  # Set exactly when `value` is None.
    note: str | None = None
    resampled: bool = False  # It rests on evidence beyond the served turn.


def missing(reason: str) -> ScoreValue:
    return ScoreValue(reason=reason)
