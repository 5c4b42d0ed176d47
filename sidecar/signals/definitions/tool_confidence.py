from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="tool_confidence",
    title="Tool confidence",
    description="A classifier's top probability, among three or more classes.",
    stage="tool",
    unit="share",
    direction="low",
    needs=("probabilities",),
)
