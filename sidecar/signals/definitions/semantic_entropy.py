from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="semantic_entropy",
    title="Semantic entropy",
    description="How much other replies to the same request differ in meaning.",
    stage="answer",
    unit="nats",
    needs=("samples",),
)
