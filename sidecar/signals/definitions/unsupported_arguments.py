from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured


def measure(run: Run) -> Measurement:
    grounding = run.grounding
    if grounding.unchecked and not grounding.arguments:
        return unmeasured(grounding.unchecked)
    return counted(grounding.arguments)


SIGNAL = Signal(
    name="unsupported_arguments",
    title="Arguments from nowhere",
    description="Ids, addresses and amounts in a call that no earlier message or result has.",
    stage="call",
    unit="count",
    measure=measure,
    weight=0.3,
    findings={
        "unsupported_argument": FindingKind(
            "Argument from nowhere",
            "No earlier message or result has this value, given to {tool} as {detail}.",
            "strong",
        )
    },
)
