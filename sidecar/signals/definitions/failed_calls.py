from sidecar.signals.actions import unmended
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal


def measure(run: Run) -> Measurement:
    """`unmended_failures` reports those that stayed failed."""
    failed = [call for call in run.calls if call.failure is not None]
    left = {call.name for call in unmended(run.calls)} if failed else set()
    mended = (call for call in failed if call.name not in left)
    return Measurement(
        len(failed), tuple(call.finding("mended_failure", call.failure or "") for call in mended)
    )


SIGNAL = Signal(
    name="failed_calls",
    title="Failed calls",
    description="Tool calls that failed, whether or not a retry worked.",
    stage="tool",
    unit="count",
    needs=(),
    measure=measure,
    weight=0.25,
    findings={
        "mended_failure": FindingKind(
            "Failed, then worked", "{tool} failed, and a later call of it worked.", "note"
        )
    },
)
