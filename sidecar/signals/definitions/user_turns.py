from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal


def measure(run: Run) -> Measurement:
    return Measurement(len(run.turns))


# Each turn is one more chance to go wrong, and a user who gets what they need leaves.
SIGNAL = Signal(
    name="user_turns",
    title="Turns",
    description="Turns of the conversation so far.",
    stage="user",
    unit="count",
    measure=measure,
    weight=0.45,
    typical=1,
)
