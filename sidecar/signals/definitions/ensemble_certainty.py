from sidecar.signals.signal import Signal

SIGNAL = Signal(
    name="ensemble_certainty",
    title="Ensemble certainty",
    description="The winning decision's share of the votes over paraphrases.",
    stage="call",
    unit="share",
    direction="low",
    needs=("votes",),
)
