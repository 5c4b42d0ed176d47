"""Words findings and reasons, which are stored as codes."""

from msgspec import UNSET

from sidecar.domain.findings import Finding, StoredFinding
from sidecar.signals.registry import SIGNAL_OF_FINDING, SIGNALS

_COMMON_REASONS = {
    "text": "the reply's text was not recorded: switch on content capture",
    "english": "it reads English only, and the text is in another language",
    "results": "a tool's result was cut or not recorded: switch on content capture, and raise "
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "earlier": (
        "the text of an earlier turn is no longer stored, so the reply cannot be checked against it"
    ),
    "many": "the turn has too many values to check them all",
    "media": "the prompt has an image, a sound or a file, which it cannot read",
    "documents": "no tool result or document was given, so there is nothing to check against",
    "error": "measuring it raised an error, which the log names",
    "neighbours": "the service has no similar past requests yet",
}


def worded(found: StoredFinding) -> Finding:
    """A finding of a signal that has since been removed is shown by its code."""
    signal = SIGNAL_OF_FINDING.get(found.code)
    template = signal.findings[found.code].message if signal else found.code
    message = template.format(
        tool=found.tool or "A tool",
        detail="(removed)" if found.detail is None else found.detail,
        category=f" ({found.category.replace('_', ' ')})" if found.category else "",
    )
    return Finding(
        code=found.code,
        signal=signal.name if signal else None,
        step=found.step,
        turns_ago=found.turns_ago,
        tool=found.tool,
        quote=found.quote,
        message=message.strip(),
        category=found.category or UNSET,
    )


def reason_text(name: str, code: str) -> str:
    own = SIGNALS[name].reasons if name in SIGNALS else {}
    return own.get(code) or _COMMON_REASONS.get(code, code)
