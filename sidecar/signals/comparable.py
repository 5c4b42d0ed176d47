"""The free signals that mean the same at any time, and so can compare two releases."""

from sidecar.signals.registry import FREE_SIGNALS

TURNS = "user_turns"

# A signal that reads similar past runs holds a new release against the habits of the old one, so
# that any change would look like a fault. The others count by their findings, since their values
# also follow the style of a reply, such as its length.
FINDING_WEIGHTS = {
    name: signal.weight
    for name, signal in FREE_SIGNALS.items()
    if signal.weight and signal.findings and "neighbours" not in signal.needs
}
