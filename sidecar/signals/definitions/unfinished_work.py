import re

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured

_CALL_AS_TEXT = re.compile(r"<(?:function[=_ ]|tool_call>|invoke |\|python_tag\|)|\[TOOL_CALLS\]")
_NEXT_STEP = re.compile(
    r"(?:^\W*|[,.] |\b(?:now|next|first|then|so),? )"
    r"(?:let me(?! know)|let's|I(?:'ll| will|'m going to| am going to| need to)(?! need (?!to))) "
    r"(?!(?:be|not|never|know|keep|remember|notify|remind|alert|let you)\b)",
    re.I,
)
_WAITS = re.compile(r"\b(?:if|once|when|after|as soon as|please|let me know|until)\b|\?", re.I)


def measure(run: Run) -> Measurement:
    turn = run.last
    if "```" not in turn.reply and (markup := _CALL_AS_TEXT.search(turn.reply)):
        return Measurement(1, (turn.finding("call_as_text", turn.reply[markup.start() :]),))
    if not run.is_english:
        return unmeasured("english")
    ending = turn.sentences[-2:]
    if any(map(_WAITS.search, ending)):
        return Measurement(0)
    for sentence in ending[-1:]:
        if _NEXT_STEP.search(sentence.replace("\u2019", "'")):
            return Measurement(1, (turn.finding("promised_step", sentence),))
    return Measurement(0)


SIGNAL = Signal(
    name="unfinished_work",
    title="Unfinished work",
    description="Whether the reply ends by announcing a step, or holds a call that never ran.",
    stage="answer",
    unit="count",
    needs=("text", "english"),
    measure=measure,
    weight=0.45,
    findings={
        "promised_step": FindingKind(
            "Step not taken", "The reply announces a next step, and the turn ends there.", "strong"
        ),
        "call_as_text": FindingKind(
            "Call written as text", "The reply holds a tool call that never ran.", "decisive"
        ),
    },
)
