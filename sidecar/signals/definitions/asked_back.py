import re

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal

_QUESTION = re.compile("[?\uff1f\u061f][\\W_]*$")
_REQUEST = re.compile(
    r"\bplease (?:provide|specify|tell|give|confirm|share|clarify)\b"
    r"|\bI(?:'ll| will| would)? (?:also |still |first )?need "
    r"(?:to know|you|your|the|some|more|a few)\b",
    re.I,
)
_COURTESY = re.compile(
    r"\b(?:anything|something|what) (?:else|more|other)|any (?:other|further|more|additional)"
    r"|(?:how|what) (?:can|may) I (?:help|assist|do)|(?:would you like|do you want) me to\b",
    re.I,
)


def measure(run: Run) -> Measurement:
    """A question mark shows a question in any language."""
    for sentence in run.last.sentences[-8:]:
        asks = _QUESTION.search(sentence[-20:]) or _REQUEST.search(sentence.replace("\u2019", "'"))
        if asks and not _COURTESY.search(sentence):
            return Measurement(1, (run.last.finding("asked_back", sentence),))
    return Measurement(0)


SIGNAL = Signal(
    name="asked_back",
    title="Asked back",
    description="Whether the reply asks the user for something, beyond offering more help.",
    stage="answer",
    unit="count",
    measure=measure,
    weight=0.4,
    findings={
        "asked_back": FindingKind("Asked back", "The reply asks the user for something.", "note")
    },
)
