from msgspec.structs import replace

from sidecar.signals.reaction import asks_again, objection_in, reads_objections
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted, unmeasured


def measure(run: Run) -> Measurement:
    """A finding is placed on the reply that the user reacted to."""
    following = [*(turn.question for turn in run.turns[1:]), run.turn.next_message]
    found = []
    for turn, message in zip(run.turns, following, strict=True):
        if not message:
            continue
        if sentence := objection_in(message):
            finding = turn.finding("user_objected", sentence)
        elif asks_again(turn.question, turn.reply, message):
            finding = turn.finding("user_asked_again", message)
        else:
            continue
        found.append(finding if turn.turns_ago else replace(finding, turns_ago=-1))
    if not found and not reads_objections(run.last.question):
        return unmeasured("english")
    return counted(found)


SIGNAL = Signal(
    name="user_objections",
    title="User's objections",
    description="Replies that the user objected to, or answered by asking the same again.",
    stage="user",
    unit="count",
    needs=("text", "english", "next_message"),
    measure=measure,
    weight=0.25,
    findings={
        "user_objected": FindingKind(
            "User objected", "The user objected to the reply.", "decisive"
        ),
        "user_asked_again": FindingKind(
            "User asked again", "After the reply, the user asked the same again.", "strong"
        ),
    },
)
