import re

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal

_WHY = {
    "length": "the model reached its token limit",
    "filtered": "a content filter stopped it",
    "broken": "the stream broke",
}
# No sentence ends on these. One that merely lacks its full stop may well be whole.
_OPEN_END = re.compile(r"(?:[a-z] (?:the|an|and|or|your|because|but)|[a-z],)$")
_MIN_LENGTH = 20


def measure(run: Run) -> Measurement:
    turn, steps = run.last, run.turn.steps
    ending = turn.reply[-80:]
    if steps and steps[-1].finish:
        return Measurement(1, (turn.finding("cut_off", ending, _WHY[steps[-1].finish]),))
    if not turn.reply:
        return Measurement(1, (turn.finding("empty_reply", ""),))
    if len(ending) >= _MIN_LENGTH and _OPEN_END.search(ending) and "\n" not in ending[-20:]:
        return Measurement(1, (turn.finding("cut_off", ending, "it ends inside a sentence"),))
    return Measurement(0)


SIGNAL = Signal(
    name="cut_off",
    title="Cut off",
    description="Whether the reply is empty, or was stopped before its end.",
    stage="answer",
    unit="count",
    measure=measure,
    weight=0.3,
    findings={
        "cut_off": FindingKind("Cut off", "The reply was cut off: {detail}.", "decisive"),
        "empty_reply": FindingKind("Empty reply", "The reply is empty.", "decisive"),
    },
)
