from sidecar.domain.findings import StoredFinding
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal


def measure(run: Run) -> Measurement:
    found = tuple(
        StoredFinding("failed_call", 2 * number + 1, text[:200], use.name)
        for number, use in enumerate(run.turn.tools)
        if (text := use.error or str(use.result)) and (use.error or text.startswith("Error"))
    )
    return Measurement(len(found), found)


SIGNAL = Signal(
    name="failed_calls",
    title="Failed calls",
    description="Tool calls that failed.",
    stage="tool",
    unit="count",
    measure=measure,
    weight=2.5,
    findings={"failed_call": FindingKind("Failed call", "{tool} failed.")},
)
