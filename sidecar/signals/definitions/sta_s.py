from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="sta_s",
    title="STA (semantic)",
    description="Tool entropy plus semantic entropy.",
    stage="answer",
    unit="nats",
    needs=("probabilities", "samples"),
)
