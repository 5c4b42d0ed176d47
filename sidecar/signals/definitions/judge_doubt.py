from sidecar.domain.evidence import Evidence
from sidecar.domain.findings import StoredFinding
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal

_SURE = 0.7


def read(run: Run, evidence: Evidence) -> Measurement:
    """A flag needs words that a reviewer can check, however sure the judge is."""
    if (said := evidence.judgement) is None:
        return Measurement(None)
    if not said.calls_it_wrong:
        return Measurement(said.p_wrong, method=said.source)
    finding = StoredFinding(
        code="judged_wrong" if said.quote and said.p_wrong >= _SURE else "judged_doubtful",
        step=run.last.reply_step if said.step is None else said.step,
        quote=said.quote,
        tool=said.tool,
        detail=said.reason or "",
        turns_ago=said.turns_ago,
        category=said.category,
    )
    return Measurement(said.p_wrong, (finding,), method=said.source)


SIGNAL = Signal(
    name="judge_doubt",
    title="The judge's doubt",
    description="The probability of a mistake, as a model that read the conversation gives it.",
    stage="answer",
    unit="share",
    needs=("judgement",),
    read=read,
    weight=2.0,
    typical=0.3,
    findings={
        "judged_wrong": FindingKind(
            "Judged wrong", "The judge sees a mistake{category}. {detail}", "decisive"
        ),
        "judged_doubtful": FindingKind(
            "Doubted by the judge", "The judge suspects a mistake{category}. {detail}", "note"
        ),
    },
)
