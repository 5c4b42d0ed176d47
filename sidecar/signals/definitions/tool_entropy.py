from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="tool_entropy",
    title="Tool entropy",
    description="How unsure the turn's classifiers and retrievers were.",
    stage="tool",
    unit="nats",
    needs=("probabilities",),
)
