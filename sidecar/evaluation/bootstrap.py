"""Bootstrap intervals. All scores of a task see the same draws, so differences are paired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.calibration.traffic import Floats, Mask

DRAWS = 2000
FEWEST = 2  # Of each kind. With one, every draw would hold the same answer.


@dataclass(frozen=True)
class BootstrapStatistic:
    """A statistic, and its value in each draw."""

    value: float
    draws: Floats

    def __sub__(self, other: "BootstrapStatistic") -> "BootstrapStatistic":
        return BootstrapStatistic(self.value - other.value, self.draws - other.draws)

    def interval(self) -> tuple[float, float]:
        """Percentiles at 95%, widened to hold the value, which those of a maximum may not."""
        low, high = np.nanquantile(self.draws, (0.025, 0.975))
        return min(float(low), self.value), max(float(high), self.value)


def mean_of(parts: Sequence[BootstrapStatistic]) -> BootstrapStatistic:
    """Over tasks, whose draws are independent."""
    value = float(np.mean([part.value for part in parts]))
    return BootstrapStatistic(value, np.mean([part.draws for part in parts], axis=0))


class Bootstrap:
    """Wrong and right answers are drawn apart, so that each draw has both."""

    def __init__(self, wrong: Mask, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.wrong = wrong
        # How often each answer is in each draw. The first row is the sample itself.
        self._counts = np.ones((DRAWS + 1, len(wrong)), dtype=np.float32)
        for kind in (wrong, ~wrong):
            if size := int(kind.sum()):
                self._counts[1:, kind] = random.multinomial(size, np.full(size, 1 / size), DRAWS)

    def auroc(self, doubt: Floats) -> BootstrapStatistic | None:
        """Over the answers that have the score. None when too few do."""
        return self._measure(doubt, _auroc)

    def ks(self, doubt: Floats) -> BootstrapStatistic | None:
        return self._measure(doubt, _ks)

    def gain(self, doubt: Floats, over: Floats) -> BootstrapStatistic | None:
        """The difference in AUROC, on the answers that have both scores."""
        lacking = np.isnan(doubt) | np.isnan(over)
        first, second = (self.auroc(np.where(lacking, np.nan, each)) for each in (doubt, over))
        return first - second if first and second else None

    def _measure(
        self, doubt: Floats, statistic: Callable[[Floats, Floats], Floats]
    ) -> BootstrapStatistic | None:
        rows = np.flatnonzero(~np.isnan(doubt))
        rows = rows[np.argsort(doubt[rows], kind="stable")]
        wrong = self.wrong[rows]
        if min(wrong.sum(), (~wrong).sum()) < FEWEST:
            return None
        starts = np.unique(doubt[rows], return_index=True)[1]
        counts = self._counts[:, rows]
        masses = [np.add.reduceat(counts * k, starts, axis=1, dtype=float) for k in (~wrong, wrong)]
        with np.errstate(invalid="ignore"):  # A draw may miss all of one kind that have the score.
            values = statistic(*(each / each.sum(axis=1, keepdims=True) for each in masses))
        return BootstrapStatistic(float(values[0]), values[1:])


def _auroc(right: Floats, wrong: Floats) -> Floats:
    """Both hold, for each draw, the share of their answers at each value, lowest first."""
    return np.asarray(((right.cumsum(axis=1) - right / 2) * wrong).sum(axis=1))


def _ks(right: Floats, wrong: Floats) -> Floats:
    return np.asarray(np.abs((right - wrong).cumsum(axis=1)).max(axis=1))
