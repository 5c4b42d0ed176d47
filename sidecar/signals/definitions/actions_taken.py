from sidecar.signals.actions import only_looks_up
from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal


def measure(run: Run) -> Measurement:
    return Measurement(sum(call.failure is None and not only_looks_up(call) for call in run.calls))


# Whether more is worse differs from app to app, so only labels give it a weight.
SIGNAL = Signal(
    name="actions_taken",
    title="Actions",
    description="Successful calls so far of tools that do more than look something up.",
    stage="call",
    unit="count",
    measure=measure,
)
