"""The figures of one set of runs, with intervals from drawing whole tasks again."""

from collections.abc import Sequence
from operator import add

import numpy as np
from msgspec import Struct

from sidecar.calibration.traffic import Mask
from sidecar.evaluation.bootstrap import FEWEST, BootstrapStatistic, TaskBootstrap, mean_of
from sidecar.evaluation.results import Figure, figure
from sidecar.evaluation.runs.scoring import LEARNED, ScoredRuns

RANKINGS = ("length", "no_labels", "no_repeats", "few_labels", "all_labels")

_TOO_FEW = f"it needs at least {FEWEST} wrong and {FEWEST} right runs that have it"
_NO_REPEATS = "no task is repeated, or one is repeated too often to set its runs apart"
_ONE_MODEL = "the runs do not name several models that were both right and wrong"


class FlagRates(Struct, frozen=True):
    right: Figure
    wrong: Figure


class FindingCount(Struct, frozen=True):
    runs: int
    wrong: int


class RunsResult(Struct, frozen=True, kw_only=True):
    task: str
    n: int
    errors: int
    tasks: int
    auroc: dict[str, Figure]
    auroc_within_model: dict[str, Figure]
    flagged: dict[str, FlagRates]  # With `no_labels` and with `all_labels`.
    findings: dict[str, FindingCount]


class SetFigures:
    def __init__(self, name: str, scored: ScoredRuns, seed: int) -> None:
        self._name, self._scored = name, scored
        runs = scored.runs
        self._wrong = np.array([not run.correct for run in runs])
        self._bootstrap = TaskBootstrap([run.task for run in runs], self._wrong, seed)
        doubts = scored.doubts | {"length": np.array([run.length for run in runs], dtype=float)}
        models = [run.model for run in runs]
        self.overall: dict[str, BootstrapStatistic | None] = {}
        self.within: dict[str, BootstrapStatistic | None] = {}
        for key, doubt in doubts.items():
            # Each fold has a fit of its own, and two fits' doubts are not on one scale.
            fits = [str(fold if key in LEARNED else 0) for fold in scored.folds]
            self.overall[key] = self._bootstrap.auroc(doubt, fits)
            if len(set(models)) > 1:
                self.within[key] = self._bootstrap.auroc(doubt, list(map(add, fits, models)))
            else:
                self.within[key] = None

    def result(self) -> RunsResult:
        scored = self._scored
        codes = [{found.code for found in each.assessment.findings} for each in scored.answers]
        has = {code: np.array([code in each for each in codes]) for code in set().union(*codes)}
        first = np.array([bool(each.verdict.flagged) for each in scored.answers])
        return RunsResult(
            task=self._name,
            n=len(scored.runs),
            errors=int(self._wrong.sum()),
            tasks=len({run.task for run in scored.runs}),
            auroc=_figures(self.overall, _TOO_FEW),
            auroc_within_model=_figures(self.within, _ONE_MODEL),
            flagged={
                "no_labels": self._rates(first),
                "all_labels": self._rates(scored.learned_flags == 1),
            },
            findings={
                code: FindingCount(int(has[code].sum()), int(self._wrong[has[code]].sum()))
                for code in sorted(has)
            },
        )

    def _rates(self, flagged: Mask) -> FlagRates:
        shares = (self._bootstrap.share(flagged, kind) for kind in (~self._wrong, self._wrong))
        return FlagRates(*(figure(share, "there is no such run") for share in shares))


def means(sets: Sequence[SetFigures]) -> dict[str, dict[str, Figure]]:
    """Each set counts the same."""
    return {
        "auroc": _mean([each.overall for each in sets]),
        "auroc_within_model": _mean([each.within for each in sets]),
    }


def _mean(sets: Sequence[dict[str, BootstrapStatistic | None]]) -> dict[str, Figure]:
    found = {key: [drawn for each in sets if (drawn := each.get(key))] for key in RANKINGS}
    return {
        key: figure(mean_of(parts) if len(parts) == len(sets) else None, "a set lacks it")
        for key, parts in found.items()
    }


def _figures(drawn: dict[str, BootstrapStatistic | None], reason: str) -> dict[str, Figure]:
    return {
        key: figure(drawn.get(key), reason if key in drawn else _NO_REPEATS) for key in RANKINGS
    }
