from sidecar.domain.past_run import RunSketch
from sidecar.signals.agreement import shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured

_ENOUGH_RUNS = 8


def measure(run: Run) -> Measurement:
    """The expected Jaccard distance, which is 1 minus the served share of a soft vote."""
    if not (near := similar(run.neighbours)):
        return unmeasured("neighbours")
    own, usual = _decisions(run.sketch), shares(near, _decisions)
    common = sum(usual.get(part, 0.0) for part in own)
    either = len(own) + sum(usual.values()) - common
    unusual = {call.name: call for call in run.last.calls if call.name not in usual}
    found = tuple(
        call.finding("unusual_call", call.arguments_text, str(len(near)))
        for call in unusual.values()
        if len(near) >= _ENOUGH_RUNS and call.failure is None
    )
    return Measurement(min(max(1 - common / either, 0.0), 1.0) if either else 0.0, found)


def _decisions(sketch: RunSketch) -> tuple[str | int, ...]:
    return (*sketch.tools, *sketch.decisions)


SIGNAL = Signal(
    name="call_disagreement",
    title="Disagreement with similar runs",
    description="How far the run's tools and arguments are from those of similar past requests.",
    stage="call",
    unit="share",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.5,
    typical=0.4,
    findings={
        "unusual_call": FindingKind(
            "Unusual call", "None of {detail} similar requests used {tool} with success."
        )
    },
)
