from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="predictive_entropy",
    title="Predictive entropy",
    description="How unsure the model was of the reply's tokens.",
    stage="answer",
    unit="nats",
    needs=("logprobs",),
)
