from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="call_confidence",
    title="Call confidence",
    description="The probability of the tool call or the route.",
    stage="call",
    unit="share",
    direction="low",
    needs=("logprobs",),
)
