"""Writes the tables of the metrics page: python -m tools.metrics_reference docs/metrics.md"""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from sidecar.metrics import catalog
from sidecar.metrics.catalog import Metric, Scope
from sidecar.metrics.coverage import REASONS
from sidecar.signals.registry import FINDING_KINDS, SIGNALS

MARK = "<!-- The rest is written by: python -m tools.metrics_reference docs/metrics.md -->\n"


def with_tables(page: str) -> str:
    reasons = _table(["Value", "Meaning"], ([f"`{name}`", why] for name, why in REASONS.items()))
    sections = [
        f"## Figures of each process\n\n{_metrics('process')}",
        f"## Figures from the database\n\n{_metrics('database')}",
        f"## Coverage and its reasons\n\n{reasons}",
    ]
    return page.partition(MARK)[0] + "\n".join([MARK, *sections])


def _metrics(scope: Scope) -> str:
    chosen = (metric for metric in catalog.ALL if metric.scope == scope)
    rows = ([f"`{metric.name}`", metric.kind, _labels(metric), metric.help] for metric in chosen)
    return _table(["Name", "Type", "Labels", "Meaning"], rows)


def _labels(metric: Metric) -> str:
    fixed = zip(metric.fixed, zip(*metric.known, strict=True), strict=True)
    listed = [f"`{name}` ({', '.join(_named(values))})" for name, values in fixed]
    return ", ".join([*(f"`{name}`" for name in metric.labels), *listed])


def _named(values: Sequence[str]) -> list[str]:
    """Signals and findings are listed on their own page, so a new one changes nothing here."""
    for kind, names in (("a finding's code", FINDING_KINDS), ("a signal's name", SIGNALS)):
        if set(values) >= set(names) - {"tool_confidence"}:
            return [f"[{kind}](signals.md)", *(value for value in values if value not in names)]
    return list(dict.fromkeys(values))


def _table(head: list[str], rows: Iterable[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *rows))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text("utf-8")), "utf-8")
