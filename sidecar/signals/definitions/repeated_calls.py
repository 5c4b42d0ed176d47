from collections import Counter

from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal

_LOOP = 3


def measure(run: Run) -> Measurement:
    """Polling or retrying that ends in another result is no loop."""
    repeats, found = 0, []
    for turn in run.turns:
        if len({(call.name, call.arguments_text) for call in turn.calls}) == len(turn.calls):
            continue
        keys = [(call.name, call.arguments_text, call.result_text) for call in turn.calls]
        last = dict(zip(keys, turn.calls, strict=True))
        final_results = {key[:2]: key[2] for key in keys}
        for key, times in Counter(keys).items():
            if times > 1 and last[key].use.arguments is not None:
                repeats += times - 1
                is_stuck = times >= _LOOP and final_results[key[:2]] == key[2]
                code = "loop" if is_stuck else "repeated_call"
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
            "Repeated call",
            "{tool} was called {detail} times with the same arguments and result.",
            "note",
        ),
        "loop": FindingKind(
            "Loop", "{tool} was called {detail} times with the same arguments and result.", "strong"
        ),
    },
)
