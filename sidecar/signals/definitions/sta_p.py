from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="sta_p",
    title="STA (predictive)",
    description="Tool entropy plus predictive entropy.",
    stage="answer",
    unit="nats",
    needs=("probabilities", "logprobs"),
)
