"""The findings and the tools in which two sides differ."""

import numpy as np

from sidecar.calibration.comparison.intervals import mean_of
from sidecar.calibration.comparison.judging import ONCE, SamplePair, direction
from sidecar.calibration.comparison.results import FindingChange, ServiceComparison, ToolChange
from sidecar.calibration.comparison.sample import AnswerSample, rows_by_name
from sidecar.calibration.comparison.trouble import trouble_scores
from sidecar.calibration.report import difference
from sidecar.calibration.traffic import Floats, Mask
from sidecar.calibration.weights import weigh_by_lead
from sidecar.signals.comparable import FINDING_WEIGHTS
from sidecar.signals.registry import SIGNAL_OF_FINDING

_MOST_LISTED = 10
_MOST_TOOLS = 200


def finding_changes(pair: SamplePair, judged: ServiceComparison) -> tuple[FindingChange, ...]:
    """Those that clearly changed come first, and among them those that bear the verdict out."""
    found = [rows_by_name(each.findings) for each in pair.samples]
    changes = []
    for code in sorted({*found[0], *found[1]} & SIGNAL_OF_FINDING.keys()):
        a, b = (
            mean_of(sample, _rows(rows, code, sample), sample.traffic.mass, ONCE.tail)
            for sample, rows in zip(pair.samples, found, strict=True)
        )
        name = SIGNAL_OF_FINDING[code].name
        is_on = pair.thresholds.free.get(name, 0) is not None
        counted = name in FINDING_WEIGHTS and is_on and name not in judged.signals_left_out
        shares = a.estimate or 0.0, b.estimate or 0.0
        changes.append(FindingChange(code, *shares, difference(a, b), counted))

    def order(change: FindingChange) -> tuple[bool, bool, bool, float]:
        moved = direction(change.difference)
        size = abs(change.b - change.a)
        return moved == "unclear", not change.counted, moved != judged.verdict, -size

    return tuple(sorted(changes, key=order)[:_MOST_LISTED])


def tool_changes(pair: SamplePair, judged: ServiceComparison) -> tuple[ToolChange, ...]:
    """Those that hold most of the difference first. An answer counts for each tool that it used."""
    used = [rows_by_name(each.tools, _MOST_TOOLS) for each in pair.samples]
    figures = [_figure(each, pair, judged) for each in pair.samples]
    changes = []
    for name in sorted({*used[0], *used[1]}):
        shares, means, parts = [], [], []
        for sample, tools, (values, weights) in zip(pair.samples, used, figures, strict=True):
            rows = _rows(tools, name, sample)
            total, weight = float(values[rows] @ weights[rows]), float(weights[rows].sum())
            shares.append(sample.traffic.share(rows))
            means.append(total / weight if weight else None)
            parts.append(total / float(weights.sum()) if weight else 0.0)
        changes.append(
            ToolChange(name, shares[0], shares[1], means[0], means[1], parts[1] - parts[0])
        )
    sign = -1 if (judged.difference.estimate or 0) < 0 else 1
    changes.sort(key=lambda each: (-sign * each.contribution, -abs(each.used_b - each.used_a)))
    return tuple(changes[:_MOST_LISTED])


def _figure(
    sample: AnswerSample, pair: SamplePair, judged: ServiceComparison
) -> tuple[Floats, Floats]:
    if judged.basis == "signals":
        return trouble_scores(sample, pair.thresholds, judged.signals_left_out)
    return np.nan_to_num(sample.traffic.wrong), weigh_by_lead(sample.traffic).weights


def _rows(found: dict[str, Mask], name: str, sample: AnswerSample) -> Mask:
    return found[name] if name in found else np.zeros(len(sample), dtype=bool)
