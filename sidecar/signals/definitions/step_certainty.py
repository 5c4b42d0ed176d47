from collections import Counter

from sidecar.domain.evidence import Evidence, StepVotes
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal
from sidecar.signals.words import quoted
from sidecar.uncertainty import NO_TOOL

_MAJORITY = 0.5


def read(run: Run, evidence: Evidence) -> Measurement:
    """That another model would have acted otherwise says too little to flag."""
    if not (polls := evidence.step_votes):
        return Measurement(None)
    calls = {call.step: call for call in run.last.calls}
    code = "disputed_action" if evidence.stand_in else "unsure_action"
    findings = tuple(
        calls[poll.step].finding(code, calls[poll.step].arguments_text, _rival(poll))
        for poll in polls
        if poll.tally.certainty < _MAJORITY and poll.step in calls
    )
    method = "paraphrases" if polls[0].votes[0].question else "samples"
    least = min(poll.tally.certainty for poll in polls)
    return Measurement(least, findings, method=method + "+stand_in" * bool(evidence.stand_in))


def _rival(poll: StepVotes) -> str:
    others = Counter((v.choice, v.parameters) for v in poll.votes if not poll.agrees(v))
    [((choice, parameters), count)] = others.most_common(1)
    instead = "no tool" if choice == NO_TOOL else quoted(f"{choice}({parameters or ''})")
    return f"{count} of {len(poll.votes)} called {instead}"


SIGNAL = Signal(
    name="step_certainty",
    title="Step certainty",
    description=(
        "The share of replays that make the same call, at the least certain step that changes "
        "something."
    ),
    stage="call",
    unit="share",
    direction="low",
    needs=("step_votes",),
    read=read,
    weight=1.5,
    typical=0.8,
    findings={
        "unsure_action": FindingKind(
            "Unsure action", "Most replays did not make this call to {tool}: {detail}.", "decisive"
        ),
        "disputed_action": FindingKind(
            "Disputed action",
            "Most replays by a stand-in did not make this call to {tool}: {detail}.",
            "note",
        ),
    },
)
