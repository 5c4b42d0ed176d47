from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal


def measure(run: Run) -> Measurement:
    return Measurement(len(run.last.reply.split()))


# Whether more is worse differs from app to app, so only labels give it a weight.
SIGNAL = Signal(
    name="reply_words",
    title="Reply's length",
    description="Words in the reply.",
    stage="answer",
    unit="count",
    measure=measure,
)
