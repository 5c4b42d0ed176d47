from sidecar.signals.actions import admits_trouble, unmended
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, counted


def measure(run: Run) -> Measurement:
    found = []
    for call in unmended(run.calls):
        # Where `false_success` cannot read the reply, a turn that ends on a failure is doubted.
        is_last = call is run.calls[-1] and not call.turns_ago
        is_unread = is_last and (run.turn.answer is None or not run.is_english)
        is_final = is_unread and not admits_trouble(run.last.reply)
        found.append(
            call.finding("final_failure" if is_final else "failed_call", call.failure or "")
        )
    return counted(found)


SIGNAL = Signal(
    name="unmended_failures",
    title="Failures not mended",
    description="Tool calls that failed and were not followed by a successful retry.",
    stage="tool",
    unit="count",
    needs=(),
    measure=measure,
    weight=0.2,
    findings={
        "failed_call": FindingKind("Failed call", "{tool} failed, and no retry worked.", "note"),
        "final_failure": FindingKind(
            "Turn ended on a failure", "{tool} failed just before the reply.", "decisive"
        ),
    },
)
