"""Plain words for the signals, their findings and the stages."""

from sidecar.domain.scores import Stage
from sidecar.signals.registry import FINDING_KINDS, SIGNALS

_COMBINED = {"risk": "Learned risk", "doubt": "Doubt with no labels"}

STAGES: dict[Stage, str] = {
    "call": "The call",
    "tool": "The tool",
    "answer": "The reply",
    "user": "The user",
}

# What the papers' scores say of each stage.
DOUBTS: dict[Stage, str] = {
    "call": "The model was unsure what to call",
    "tool": "The tool was unsure",
    "answer": "The model was unsure of its reply",
}

FINDINGS = {code: kind.title for code, kind in FINDING_KINDS.items()}


def score(name: str) -> str:
    """A team's own signal has only its name."""
    return SIGNALS[name].title if name in SIGNALS else _COMBINED.get(name, name)


def finding(code: str) -> str:
    return FINDINGS.get(code, code)


def is_note(code: str) -> bool:
    """Such a finding is often in right answers too, and is shown more quietly."""
    return code in FINDING_KINDS and FINDING_KINDS[code].severity == "note"
