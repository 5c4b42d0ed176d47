"""The free signals that mean the same at any time, and so can compare two releases."""

from sidecar.signals.registry import FREE_SIGNALS

TURNS = "user_turns"

# Similar past runs would hold a new release against the habits of the old one, so that any change
# looked like a fault. And evidence that is bought is bought for doubtful answers.
_IN_THE_RUN = frozenset({"text", "english", "next_message"})

# They count by their findings, since their values also follow a reply's style, such as its length.
FINDING_WEIGHTS = {
    name: signal.weight
    for name, signal in FREE_SIGNALS.items()
    if signal.weight and signal.findings and _IN_THE_RUN.issuperset(signal.needs)
}
