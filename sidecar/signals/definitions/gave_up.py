import re

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured

_GIVING_UP = re.compile(
    r"\b(?:I|we)(?:'m| am| was| were| are|'re)? (?:\w+ly |still |also )?"
    r"(?:unable to|not able to|cannot|can't|couldn't|could not|wasn't able|failed to"
    r"|(?:don't|do not|didn't|did not) (?:\w+ly )?(?:have|know|find|see))"
    r"|^\W*(?:unable to|unfortunately|I(?:'m| am) (?:sorry, but|afraid))\b"
    r"|\bit (?:seems|appears|looks like) (?:that )?there (?:is|are|was|were) "
    r"(?:no|an? (?:issue|error|problem))\b",
    re.I,
)


def measure(run: Run) -> Measurement:
    if not run.is_english:
        return unmeasured("english")
    for sentence in run.last.sentences:
        if _GIVING_UP.search(sentence.replace("\u2019", "'")):
            return Measurement(1, (run.last.finding("gave_up", sentence),))
    return Measurement(0)


SIGNAL = Signal(
    name="gave_up",
    title="Gave up",
    description="Whether the reply says that it could not do or find something.",
    stage="answer",
    unit="count",
    needs=("text", "english"),
    measure=measure,
    weight=0.35,
    findings={
        "gave_up": FindingKind(
            "Gave up", "The reply says that something could not be done or found.", "note"
        )
    },
)
