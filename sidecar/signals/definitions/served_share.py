from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="served_share",
    title="Served share",
    description="The served decision's share of the votes over paraphrases.",
    stage="call",
    unit="share",
    direction="low",
    needs=("votes",),
)
