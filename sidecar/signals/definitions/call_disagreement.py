from collections.abc import Iterator

from sidecar.domain.findings import StoredFinding
from sidecar.domain.past_run import RunSketch
from sidecar.signals.actions import acts
from sidecar.signals.agreement import missed, shares, similar
from sidecar.signals.run import Run
from sidecar.signals.signal import FindingKind, Measurement, Signal, unmeasured
from sidecar.signals.sketching import decisions_in, parameter_of
from sidecar.signals.words import quoted

_ENOUGH_RUNS = 8
_MOST = 0.5


def measure(run: Run) -> Measurement:
    if not (near := similar(run.neighbours)):
        return unmeasured("neighbours")
    usual = shares(near, _decisions)
    found = (*_unusual_arguments(run, usual), *_unusual_calls(run, usual, len(near)))
    return Measurement(missed(_decisions(run.sketch), usual), found if len(near) > 2 else ())


def _unusual_calls(run: Run, usual: dict[str | int, float], runs: int) -> Iterator[StoredFinding]:
    for call in {each.name: each for each in run.last.calls}.values():
        if runs >= _ENOUGH_RUNS and call.name not in usual and call.failure is None:
            yield call.finding("unusual_call", call.arguments_text, str(runs))


def _unusual_arguments(run: Run, usual: dict[str | int, float]) -> Iterator[StoredFinding]:
    """Only where the others agree on a value. They do not on one that differs from user to user."""
    lacking = {
        parameter_of(part)
        for part, share in usual.items()
        if isinstance(part, int) and share > _MOST and part not in run.sketch.decisions
    }
    asked = " ".join(turn.question for turn in run.turns).casefold() if lacking else ""
    for call in filter(acts, run.calls) if lacking else ():
        for decision, key, value in decisions_in(call):
            is_rare = usual.get(decision, 0.0) < 1 - _MOST and value.casefold() not in asked
            if is_rare and parameter_of(decision) in lacking:
                lacking.remove(parameter_of(decision))
                yield call.finding("unusual_argument", value, quoted(key))


def _decisions(sketch: RunSketch) -> tuple[str | int, ...]:
    return (*sketch.tools, *sketch.decisions)


SIGNAL = Signal(
    name="call_disagreement",
    title="Disagreement with similar runs",
    description=(
        "How far the tools and arguments differ from those that similar past requests agree on."
    ),
    stage="call",
    unit="share",
    needs=("text", "neighbours"),
    measure=measure,
    weight=0.5,
    typical=0.4,
    findings={
        "unusual_argument": FindingKind(
            "Unusual argument", "The most similar requests gave {tool} another value as {detail}."
        ),
        "unusual_call": FindingKind(
            "Unusual call", "None of {detail} similar requests used {tool} with success.", "note"
        ),
    },
)
