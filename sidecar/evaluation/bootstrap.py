"""Bootstrap intervals. All scores of a task see the same draws, so differences are paired."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.calibration.traffic import Floats, Mask

DRAWS = 2000
_TASK_DRAWS = 1000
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

    def auroc(
        self, doubt: Floats, groups: Sequence[str] | None = None
    ) -> BootstrapStatistic | None:
        """Over the answers that have the score. None when too few do.

        With `groups`, a wrong answer is compared only with right answers of its own group.
        """
        if not self._has_enough(scored := ~np.isnan(doubt)):
            return None
        group = np.zeros(len(doubt)) if groups is None else np.array(groups)
        won, pairs = np.zeros((2, len(self._counts)))
        for name in np.unique(group[scored]):
            right, wrong = self._by_value(doubt, scored & (group == name))
            won += ((right.cumsum(axis=1) - right / 2) * wrong).sum(axis=1)
            pairs += right.sum(axis=1) * wrong.sum(axis=1)
        return _ratio(won, pairs)

    def ks(self, doubt: Floats) -> BootstrapStatistic | None:
        if not self._has_enough(scored := ~np.isnan(doubt)):
            return None
        right, wrong = (each.cumsum(axis=1) for each in self._by_value(doubt, scored))
        gaps = np.abs(right * wrong[:, -1:] - wrong * right[:, -1:])
        return _ratio(gaps.max(axis=1), right[:, -1] * wrong[:, -1])

    def share(self, rows: Mask, among: Mask) -> BootstrapStatistic | None:
        return _ratio(self._counts[:, rows & among].sum(axis=1), self._counts[:, among].sum(axis=1))

    def gain(self, doubt: Floats, over: Floats) -> BootstrapStatistic | None:
        """The difference in AUROC, on the answers that have both scores."""
        lacking = np.isnan(doubt) | np.isnan(over)
        first, second = (self.auroc(np.where(lacking, np.nan, each)) for each in (doubt, over))
        return first - second if first and second else None

    def _has_enough(self, scored: Mask) -> bool:
        return bool(min((scored & self.wrong).sum(), (scored & ~self.wrong).sum()) >= FEWEST)

    def _by_value(self, doubt: Floats, chosen: Mask) -> list[Floats]:
        """Of right and of wrong answers, how many each draw has at each value, lowest first."""
        rows = np.flatnonzero(chosen)
        rows = rows[np.argsort(doubt[rows], kind="stable")]
        starts = np.unique(doubt[rows], return_index=True)[1]
        return [
            np.add.reduceat(self._counts[:, rows] * kind[rows], starts, axis=1, dtype=float)
            for kind in (~self.wrong, self.wrong)
        ]


class TaskBootstrap(Bootstrap):
    """Runs of one task are alike, so drawing them apart would make intervals too narrow."""

    def __init__(self, tasks: Sequence[str], wrong: Mask, seed: int) -> None:
        names, places = np.unique(tasks, return_inverse=True)
        even = np.full(len(names), 1 / len(names))
        draws = np.random.default_rng(seed).multinomial(len(names), even, _TASK_DRAWS)
        self._counts = np.vstack([np.ones(len(names)), draws]).astype(np.float32)[:, places]
        self.wrong = wrong


def _ratio(above: Floats, below: Floats) -> BootstrapStatistic | None:
    with np.errstate(invalid="ignore"):  # A draw may hold no answer of one kind.
        values = above.astype(float) / below
    return BootstrapStatistic(float(values[0]), values[1:]) if below[0] else None
