from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured


def measure(run: Run) -> Measurement:
    grounding = run.grounding
    if not grounding.values and (grounding.unchecked or not grounding.has_documents):
        return unmeasured(grounding.unchecked or "documents")
    return counted(grounding.values)


SIGNAL = Signal(
    name="unsupported_values",
    title="Unsupported values",
    description="Numbers, dates, times, ids and links in a reply that no message or result has, "
    "in any spelling or as a simple sum.",
    stage="answer",
    unit="count",
    measure=measure,
    weight=0.5,
    findings={
        "unsupported_value": FindingKind(
            "Unsupported value", "No tool result or message has this value.", "strong"
        ),
        "conflicting_value": FindingKind(
            "Conflicting value",
            "No tool result or message has this number. One says: {detail}.",
            "decisive",
        ),
    },
)
