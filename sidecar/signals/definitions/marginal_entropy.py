from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="marginal_entropy",
    title="Marginal entropy",
    description="How much the reply's meaning varies over the tools' likely outcomes.",
    stage="answer",
    unit="nats",
    needs=("probabilities", "samples"),
)
