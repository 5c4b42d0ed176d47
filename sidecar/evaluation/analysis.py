"""Turns a run into figures."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sidecar.calibration.features import RISK
from sidecar.calibration.separation import Labelled, ks_test
from sidecar.calibration.traffic import Floats
from sidecar.domain.ids import digest
from sidecar.domain.scores import HIGH_IS_CERTAIN, MEASURES
from sidecar.evaluation.bootstrap import FEWEST, Bootstrap, BootstrapStatistic, mean_of
from sidecar.evaluation.plan import POLICIES
from sidecar.evaluation.policy_run import PolicyScores
from sidecar.evaluation.results import (
    Means,
    PolicyResult,
    Result,
    ScoreResult,
    Separation,
    figure,
)
from sidecar.evaluation.run import TaskRun
from sidecar.evaluation.tasks.task import stated_label

_OF_SAMPLES = ("semantic_entropy", "predictive_entropy", "sta_s", "sta_p")
_OF_VOTES = ("ensemble_certainty", "served_share")
_TOO_FEW = f"it takes {FEWEST} right and {FEWEST} wrong answers; ask more questions"


@dataclass(frozen=True)
class ScoreColumn:
    """One score of every answer, turned so that high is doubtful."""

    doubt: Floats
    tokens: float
    methods: dict[str, int]
    reason: str


class Analysis:
    def __init__(self, run: TaskRun) -> None:
        self.run = run
        self.wrong = np.array([not each.correct for each in run.graded])
        self._seed = int(digest(run.task, str(run.options.seed)), 16)
        self.bootstrap = Bootstrap(self.wrong, self._seed)
        self.columns = _columns(run.arms)

    def auroc(self, name: str) -> BootstrapStatistic | None:
        return self.bootstrap.auroc(self.columns[name].doubt)

    def gain(self, name: str, over: str) -> BootstrapStatistic | None:
        return self.bootstrap.gain(self.columns[name].doubt, self.columns[over].doubt)

    def result(self) -> Result:
        run, count = self.run, len(self.wrong)
        scores = {name: self._score(name) for name in self.columns}
        singles = {
            name: score.auroc.value
            for name, score in scores.items()
            if score.auroc.value is not None and not name.startswith(RISK)
        }
        best = max(singles, key=singles.__getitem__, default=None)
        passed = Counter(name for each in run.graded for name, ok in each.checks.items() if ok)
        return Result(
            task=run.task,
            model=run.settings.backends[0].model or "",
            split=run.options.split,
            seed=run.options.seed,
            n=count,
            errors=int(self.wrong.sum()),
            checks={name: passed[name] / count for name in run.graded[0].checks},
            scores=scores,
            best_score=best,
            risk_over_best=figure(
                self.gain(RISK, best) if best else None, self.columns[RISK].reason
            ),
            policies={policy: self._policy(policy) for policy in POLICIES},
            ensemble=self._ensemble(),
            resample=run.settings.resample.model_dump(
                mode="json", include={"samples", "paraphrases", "temperature", "closed_mass"}
            ),
        )

    def _score(self, name: str) -> ScoreResult:
        column = self.columns[name]
        return ScoreResult(
            auroc=figure(self.auroc(name), column.reason),
            over_sta_s=figure(self.gain(name, "sta_s"), "one of the two has no AUROC"),
            answers=int((~np.isnan(column.doubt)).sum()),
            tokens=column.tokens,
            methods=column.methods,
        )

    def _policy(self, policy: str) -> PolicyResult:
        arm, name = self.run.arms[policy], risk_under(policy)
        flagged = np.array([bool(each.verdict.flagged) for each in arm.answers])
        return PolicyResult(
            resampled=float((arm.tokens > 0).mean()),
            tokens=float(arm.tokens.mean()),
            risk=figure(self.auroc(name), self.columns[name].reason),
            over_always=figure(self.gain(name, RISK), self.columns[name].reason),
            flagged=float(flagged.mean()),
            errors_caught=float(flagged[self.wrong].mean()) if self.wrong.any() else None,
        )

    def _ensemble(self) -> dict[str, Separation]:
        """The paper serves the majority's choice, and so grades that."""
        run, doubt = self.run, self.columns["ensemble_certainty"].doubt
        if np.isnan(doubt).all():
            return {}
        tests = {"served": _separation(self.bootstrap, doubt)}
        polls = [each.assessment.ensemble for each in run.arms["always"].answers]
        chosen = [stated_label(poll.prediction, run.labels) if poll else None for poll in polls]
        if any(chosen):
            wrong = np.array([a != b.truth for a, b in zip(chosen, run.graded, strict=True)])
            tests["majority"] = _separation(Bootstrap(wrong, self._seed), doubt)
        return tests


def risk_under(policy: str) -> str:
    return RISK if policy == "always" else f"{RISK}/{policy}"


def means(analyses: Sequence[Analysis]) -> Means:
    """Of the scores that every task has."""

    def mean(parts: list[BootstrapStatistic | None]) -> BootstrapStatistic | None:
        return mean_of(list(filter(None, parts))) if all(parts) else None

    def spent(policy: str) -> float:
        return float(sum(each.run.arms[policy].tokens.sum() for each in analyses))

    aurocs = {name: mean([each.auroc(name) for each in analyses]) for name in analyses[0].columns}
    return Means(
        tasks=tuple(each.run.task for each in analyses),
        auroc={name: figure(drawn) for name, drawn in aurocs.items() if drawn},
        over_sta_s={
            name: figure(mean([each.gain(name, "sta_s") for each in analyses]))
            for name, drawn in aurocs.items()
            if drawn
        },
        over_always={
            policy: figure(mean([each.gain(risk_under(policy), RISK) for each in analyses]))
            for policy in POLICIES
        },
        token_share={p: spent(p) / spent("always") if spent("always") else None for p in POLICIES},
    )


def _columns(arms: dict[str, PolicyScores]) -> dict[str, ScoreColumn]:
    spent = {name: float(arm.tokens.mean()) for name, arm in arms.items()}
    costs = dict.fromkeys(_OF_SAMPLES, spent["answer"])
    costs |= dict.fromkeys(_OF_VOTES, spent["always"] - spent["no_ensemble"])
    columns = {name: _column(arms["always"], name, costs.get(name, 0.0)) for name in MEASURES}
    columns["marginal_entropy"] = _column(arms["marginal"], "marginal_entropy", spent["marginal"])
    for name in _OF_SAMPLES:
        columns[f"{name}/sampled"] = _column(arms["sampled"], name, spent["sampled"])
    for name in ("predictive_entropy", "sta_p"):
        columns[f"{name}/served"] = _column(arms["never"], name, 0.0)
    for policy in reversed(POLICIES):
        columns[risk_under(policy)] = _column(arms[policy], RISK, spent[policy])
    return columns


def _column(arm: PolicyScores, name: str, tokens: float) -> ScoreColumn:
    values = arm.columns[name]
    methods = Counter(filter(None, (each.assessment.methods.get(name) for each in arm.answers)))
    reason = arm.reasons.get("ensemble_certainty" if name in _OF_VOTES else name)
    if name == "tool_confidence" and not methods:
        reason = "no classifier gave three labels or more"
    if name == RISK and reason:
        reason = reason.replace("send feedback", "ask more questions")
    # Sums that are equal but for the order of their terms must tie.
    doubt = (-values if name in HIGH_IS_CERTAIN else values).round(12)
    return ScoreColumn(doubt, tokens, dict(methods), reason or _TOO_FEW)


def _separation(bootstrap: Bootstrap, doubt: Floats) -> Separation:
    known = ~np.isnan(doubt)
    sample = Labelled(doubt[known], bootstrap.wrong[known], np.ones(known.sum()))
    ks = bootstrap.ks(doubt)
    return Separation(
        right=int((~sample.wrong).sum()),
        wrong=int(sample.wrong.sum()),
        ks=figure(ks, _TOO_FEW),
        pvalue=ks_test(sample)[1] if ks else None,
        auroc=figure(bootstrap.auroc(doubt), _TOO_FEW),
    )
