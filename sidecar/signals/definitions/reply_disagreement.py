from operator import attrgetter

from sidecar.signals.agreement import missed, shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal, unmeasured


def measure(run: Run) -> Measurement:
    if not (near := similar(run.neighbours)):
        return unmeasured("neighbours")
    return Measurement(missed(run.sketch.reply, shares(near, attrgetter("reply"))))


SIGNAL = Signal(
    name="reply_disagreement",
    title="Reply unlike similar runs",
    description=(
        "The share of the wording common to replies to similar past requests that this reply lacks."
    ),
    stage="answer",
    unit="share",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.35,
    typical=0.5,
)
