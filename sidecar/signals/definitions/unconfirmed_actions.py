from sidecar.signals.actions import acts
from sidecar.signals.agreement import shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal
from sidecar.signals.sketching import decisions_of


def measure(run: Run) -> Measurement:
    """Each value that an agent writes may be wrong, the more so if no similar run wrote it."""
    written = decisions_of(filter(acts, run.calls))
    near = similar(run.neighbours) if written else []
    usual = shares(near, lambda sketch: sketch.decisions) if near else {}
    return Measurement(sum((1 - usual.get(each, 0.0)) ** 2 for each in written))


SIGNAL = Signal(
    name="unconfirmed_actions",
    title="Unconfirmed actions",
    description=(
        "Arguments of tools that change something, apart from those that similar past "
        "requests also used."
    ),
    stage="call",
    unit="count",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.3,
)
