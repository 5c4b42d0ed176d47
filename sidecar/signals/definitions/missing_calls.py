from operator import attrgetter

from msgspec.structs import replace

from sidecar.signals.agreement import missed, shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured

_NEARLY_ALL = 0.7
_ENOUGH_RUNS = 3


def measure(run: Run) -> Measurement:
    if not (near := similar(run.neighbours)):
        return unmeasured("neighbours")
    usual = shares(near, attrgetter("tools"))
    tried = {call.name for call in run.calls}
    found = []
    for tool, share in usual.items():
        if share >= _NEARLY_ALL and tool not in tried:
            callers = sum(tool in each.sketch.tools for each in near)
            if callers >= max(_ENOUGH_RUNS, len(near) / 2):
                finding = run.last.finding(
                    "missing_call", run.last.question, f"{callers} of {len(near)}"
                )
                found.append(replace(finding, tool=tool))
    return Measurement(missed(run.sketch.tools, usual), tuple(found))


SIGNAL = Signal(
    name="missing_calls",
    title="Missing calls",
    description=(
        "The share of the tools that similar past requests usually call and this run did not."
    ),
    stage="call",
    unit="share",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.5,
    typical=0.2,
    findings={
        "missing_call": FindingKind(
            "Missing call", "{tool} was not called, though {detail} similar requests called it."
        )
    },
)
