"""The results, as tables for a terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.table import Table

from sidecar.calibration.features import RISK
from sidecar.domain.scores import SCORE_NAMES
from sidecar.evaluation.results import Figure, Means, Result

_PAPERS_NAMES = {"semantic_entropy": "SEFA", "predictive_entropy": "PEFA"}
_FEW_ERRORS = 20
_WHOSE = {"served": "the served answer", "majority": "the majority's choice"}


def show_result(result: Result) -> Iterator[RenderableType]:
    yield (
        f"{result.task} with {result.model}: {result.errors} of {result.n} answers are wrong "
        f"({result.split} split, seed {result.seed})"
    )
    yield from (f"{share:6.0%}  {check}" for check, share in result.checks.items())
    yield ""
    table = new_table("score", "AUROC", "minus sta_s", "tokens")
    for name, score in result.scores.items():
        if score.auroc.value is not None and not name.startswith(f"{RISK}/"):
            gain = "" if name == "sta_s" else written(score.over_sta_s, "+")
            table.add_row(titled(name), written(score.auroc), gain, f"{score.tokens:,.0f}")
    if table.rows:
        yield table
        yield ""
    yield _policies(result)
    yield ""
    yield from _findings(result)
    yield from caveats(result)


def show_means(means: Means) -> Iterator[RenderableType]:
    yield f"Means over {', '.join(means.tasks)}\n"
    table = new_table("score", "AUROC", "minus sta_s")
    for name, auroc in means.auroc.items():
        gain = "" if name == "sta_s" else written(means.over_sta_s[name], "+")
        table.add_row(titled(name), written(auroc), gain)
    yield table
    yield ""
    table = new_table("policy", "tokens of always", "risk minus always")
    for policy, share in means.token_share.items():
        gain = "" if policy == "always" else written(means.over_always[policy], "+")
        table.add_row(policy, percent(share), gain)
    yield table


def caveats(result: Result) -> Iterator[str]:
    missing: dict[str, list[str]] = {}
    for name in (*SCORE_NAMES, RISK):
        score = result.scores[name]
        if score.auroc.reason:
            missing.setdefault(score.auroc.reason, []).append(name)
        elif score.answers < result.n:
            yield f"Only {score.answers} of the answers have {name}."
    yield from (f"No {', '.join(names)}: {reason}." for reason, names in missing.items())
    if min(result.errors, result.n - result.errors) < _FEW_ERRORS:
        yield f"With under {_FEW_ERRORS} wrong or right answers, intervals tend to be too narrow."


def titled(name: str) -> str:
    return f"{name} ({_PAPERS_NAMES[name]})" if name in _PAPERS_NAMES else name


def _policies(result: Result) -> Table:
    table = new_table("policy", "tokens", "AUROC of risk", "minus always", "flags", "catches")
    for name, policy in result.policies.items():
        table.add_row(
            name,
            f"{policy.tokens:,.0f}",
            written(policy.risk),
            "" if name == "always" else written(policy.over_always, "+"),
            percent(policy.flagged),
            percent(policy.errors_caught),
        )
    return table


def _findings(result: Result) -> Iterator[str]:
    yield "Brackets are 95% intervals. Tokens are for each answer, beyond the app's own."
    if result.risk_over_best.value is not None:
        gain = written(result.risk_over_best, "+")
        yield f"Risk minus the best single score, {result.best_score}: {gain}"
    for whose, test in result.ensemble.items():
        if test.pvalue is not None:
            yield (
                f"KS of ensemble certainty, grading {_WHOSE[whose]} ({test.wrong} wrong): "
                f"{written(test.ks)}, p = {test.pvalue:.2g}"
            )


def new_table(first: str, *others: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(first, overflow="fold")
    for header in others:
        table.add_column(header, justify="right", overflow="fold")
    return table


def written(figure: Figure, sign: str = "") -> str:
    if figure.value is None:
        return "-"
    text = f"{figure.value:{sign}.3f} [{figure.low:{sign}.2f}, {figure.high:{sign}.2f}]"
    return text.replace("0.", ".")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"
