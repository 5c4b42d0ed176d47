from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal


def measure(run: Run) -> Measurement:
    return Measurement(len(run.calls))


# Whether more is worse differs from app to app, so only labels give it a weight.
SIGNAL = Signal(
    name="tool_calls",
    title="Tool calls",
    description="Tool calls in the conversation so far.",
    stage="call",
    unit="count",
    measure=measure,
)
