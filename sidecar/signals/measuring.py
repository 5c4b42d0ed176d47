"""Adds the free signals of a run to its assessment."""

from msgspec.structs import replace

from sidecar.domain.findings import StoredFinding
from sidecar.domain.scores import Assessment
from sidecar.signals.registry import FREE_SIGNALS
from sidecar.signals.run import Run
from sidecar.signals.weighing import Usual, weigh


def with_signals(assessment: Assessment, run: Run, usual: Usual) -> Assessment:
    values: dict[str, float] = {}
    unmeasured: dict[str, str] = {}
    findings: list[StoredFinding] = []
    for name, signal in FREE_SIGNALS.items():
        if run.turn.answer is None or signal.measure is None:
            unmeasured[name] = "text"
            continue
        measured = signal.measure(run)
        if measured.value is None:
            unmeasured[name] = measured.reason or "text"
        else:
            values[name] = measured.value
            findings += measured.findings
    log_odds, flags = weigh(values, usual)
    return replace(
        assessment,
        signals=run.turn.own_signals | values,
        unmeasured=unmeasured,
        findings=tuple(findings),
        signal_log_odds=log_odds,
        signal_flags=flags,
    )
