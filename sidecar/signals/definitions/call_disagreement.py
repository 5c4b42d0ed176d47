from sidecar.domain.past_run import RunSketch
from sidecar.signals.agreement import missed, shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured

_ENOUGH_RUNS = 8


def measure(run: Run) -> Measurement:
    if not (near := similar(run.neighbours)):
        return unmeasured("neighbours")
    usual = shares(near, _decisions)
    unusual = {call.name: call for call in run.last.calls if call.name not in usual}
    found = tuple(
        call.finding("unusual_call", call.arguments_text, str(len(near)))
        for call in unusual.values()
        if len(near) >= _ENOUGH_RUNS and call.failure is None
    )
    return Measurement(missed(_decisions(run.sketch), usual), found)


def _decisions(sketch: RunSketch) -> tuple[str | int, ...]:
    return (*sketch.tools, *sketch.decisions)


SIGNAL = Signal(
    name="call_disagreement",
    title="Disagreement with similar runs",
    description="How much of the tools and arguments that similar past requests agree on "
    "is missing here.",
    stage="call",
    unit="share",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.5,
    typical=0.4,
    findings={
        "unusual_call": FindingKind(
            "Unusual call", "None of {detail} similar requests used {tool} with success.", "note"
        )
    },
)
