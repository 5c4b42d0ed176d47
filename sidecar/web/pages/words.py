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

MESSAGES = {"reply": "the reply", "user": "the user's message", "system": "the instructions"}

FINDINGS = {code: kind.title for code, kind in FINDING_KINDS.items()}


def score(name: str) -> str:
    """A team's own signal has only its name."""
    return SIGNALS[name].title if name in SIGNALS else _COMBINED.get(name, name)


def finding(code: str) -> str:
    return FINDINGS.get(code, code)


def category(key: str) -> str:
    spaced = key.replace("_", " ")
    return spaced[:1].upper() + spaced[1:]


def filter_text(name: str, value: object) -> str:
    """One filter of a search, as a chip says it."""
    if name in ("finding", "q", "tag"):
        return {"finding": finding(str(value)), "q": f"“{value}”", "tag": str(value)}[name]
    if name in ("flagged", "audit"):
        state = {"true": "{}", "false": "not {}"}.get(str(value).lower(), "not measured")
        return state.format("flagged" if name == "flagged" else "in the audit sample")
    return f"{name.removesuffix('_id')} {value}"


def is_note(code: str) -> bool:
    """Such a finding is often in right answers too, and is shown more quietly."""
    return code in FINDING_KINDS and FINDING_KINDS[code].severity == "note"
