from collections import Counter

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal

_LOOP = 3


def measure(run: Run) -> Measurement:
    """A call that gets another result, as when polling or retrying with success, is no repeat."""
    repeats, found = 0, []
    for turn in run.turns:
        if len({(call.name, call.arguments_text) for call in turn.calls}) == len(turn.calls):
            continue
        keys = [(call.name, call.arguments_text, call.result_text) for call in turn.calls]
        last = dict(zip(keys, turn.calls, strict=True))
        for key, times in Counter(keys).items():
            if times > 1 and last[key].use.arguments is not None:
                repeats += times - 1
                code = "loop" if times >= _LOOP else "repeated_call"
                found.append(last[key].finding(code, key[1], str(times)))
    return Measurement(repeats, tuple(found))


SIGNAL = Signal(
    name="repeated_calls",
    title="Repeated calls",
    description="Calls that repeat an earlier one of their turn, and get the same result.",
    stage="call",
    unit="count",
    needs=(),
    measure=measure,
    weight=0.3,
    findings={
        "repeated_call": FindingKind(
            "Repeated call", "{tool} was called twice with the same arguments and result.", "note"
        ),
        "loop": FindingKind(
            "Loop", "{tool} was called {detail} times with the same arguments and result.", "strong"
        ),
    },
)
