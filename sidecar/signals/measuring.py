"""Adds the signals of a run to its assessment."""

import logging
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sidecar.domain.evidence import Evidence
from sidecar.domain.scores import Assessment
from sidecar.signals.long_texts import forget_texts
from sidecar.signals.registry import (
    BOUGHT_FINDINGS,
    BOUGHT_SIGNALS,
    FINDING_KINDS,
    FREE_SIGNALS,
    SIGNAL_OF_FINDING,
)
from sidecar.signals.run import Run
from sidecar.signals.signal import Measurement, Signal, unmeasured
from sidecar.signals.weighing import Usual, weigh

log = logging.getLogger(__name__)

MAX_FINDINGS = 10  # Of one signal. Its value still counts them all.

_GRAVEST_FIRST = ("decisive", "strong", "suspect", "note")
# What the trace itself shows comes before a model's view of it.
_RANKS = {
    code: (
        _GRAVEST_FIRST.index(kind.severity),
        code in BOUGHT_FINDINGS,
        -SIGNAL_OF_FINDING[code].weight,
    )
    for code, kind in FINDING_KINDS.items()
}
_UNKNOWN = (len(_GRAVEST_FIRST), False, 0.0)  # Of a signal that has since been removed.
_OF_REACTION = [each for each in FREE_SIGNALS.values() if "next_message" in each.needs]


def with_signals(assessment: Assessment, run: Run, usual: Usual) -> Assessment:
    return reweighed(unweighed([assessment], [run])[0], usual)


def unweighed(assessments: Sequence[Assessment], runs: Sequence[Run]) -> list[Assessment]:
    """With the runs' signals. Taking one signal at a time keeps its code in the CPU's cache."""
    signals = FREE_SIGNALS.values()
    by_signal = [[_measurement(signal, run) for run in runs] for signal in signals]
    forget_texts()
    return [
        _added(
            _without_free(assessment, run),
            zip(signals, measurements, strict=True),
        )
        for assessment, run, *measurements in zip(assessments, runs, *by_signal, strict=True)
    ]


def _without_free(assessment: Assessment, run: Run) -> Assessment:
    bought = {name: value for name, value in assessment.signals.items() if name in BOUGHT_SIGNALS}
    findings = tuple(each for each in assessment.findings if each.code in BOUGHT_FINDINGS)
    signals = run.turn.own_signals | bought
    return replace(assessment, signals=signals, unmeasured={}, findings=findings)


def with_bought(assessment: Assessment, run: Run, evidence: Evidence) -> Assessment:
    """With the signals that are read from this evidence, in place of any that it had."""
    read = [(each, each.read(run, evidence)) for each in BOUGHT_SIGNALS.values() if each.read]
    present = [(signal, measured) for signal, measured in read if measured.value is not None]
    added = _added(without_bought(assessment), present)
    said = {name: why for name, why in evidence.problems.items() if name in BOUGHT_SIGNALS}
    reasons = (added.unavailable | said).items()
    return replace(
        added,
        step_certainty=tuple(poll.tally for poll in evidence.step_votes),
        unavailable={n: why for n, why in reasons if n not in added.signals},
        notes=added.notes | {name: why for name, why in said.items() if name in added.signals},
    )


def without_bought(assessment: Assessment) -> Assessment:
    return replace(
        assessment,
        signals={n: value for n, value in assessment.signals.items() if n not in BOUGHT_SIGNALS},
        methods={n: method for n, method in assessment.methods.items() if n not in BOUGHT_SIGNALS},
        findings=tuple(each for each in assessment.findings if each.code not in BOUGHT_FINDINGS),
        step_certainty=(),
    )


def with_reaction(assessment: Assessment, run: Run, usual: Usual) -> Assessment:
    """Add what the user's next message shows. This needs none of the answer's own text."""
    measured = ((each, _measurement(each, run, needs_text=False)) for each in _OF_REACTION)
    added = _added(Assessment(scores=assessment.scores), measured)
    new = tuple(each for each in added.findings if each.turns_ago < 0)
    if not new or any(each.turns_ago < 0 for each in assessment.findings):
        return assessment
    names = {SIGNAL_OF_FINDING[each.code].name for each in new}
    changed = replace(
        assessment,
        signals=assessment.signals
        | {name: assessment.signals.get(name, 0.0) + 1 for name in names},
        unmeasured={name: why for name, why in assessment.unmeasured.items() if name not in names},
        methods=assessment.methods | added.methods,
        findings=(*new, *assessment.findings),
    )
    revised = reweighed(changed, usual)
    # What is usual may have moved since, and an objection must never lower the doubt.
    if (revised.signal_log_odds or 0) < (assessment.signal_log_odds or 0):
        flags = tuple(dict.fromkeys((*assessment.signal_flags, *revised.signal_flags)))
        return replace(changed, signal_flags=flags)
    return revised


def reweighed(assessment: Assessment, usual: Usual) -> Assessment:
    """From the stored values and findings alone."""
    weighed = weigh(assessment.signals, assessment.findings, usual)
    return replace(
        assessment,
        signal_log_odds=weighed.log_odds,
        signal_parts=weighed.parts,
        signal_flags=weighed.flags,
    )


def _added(
    assessment: Assessment, measurements: Iterable[tuple[Signal, Measurement]]
) -> Assessment:
    values, reasons = dict(assessment.signals), dict(assessment.unmeasured)
    methods, findings = dict(assessment.methods), list(assessment.findings)
    for signal, measured in measurements:
        if measured.value is None:
            reasons[signal.name] = measured.reason or "text"
            continue
        values[signal.name] = round(float(measured.value), 4)
        if measured.findings:
            findings += sorted(measured.findings, key=lambda each: each.turns_ago)[:MAX_FINDINGS]
        if signal.version > 1 or measured.method:
            version = f"v{signal.version}" if signal.version > 1 else None
            methods[signal.name] = "+".join(filter(None, (measured.method, version)))
    findings.sort(key=lambda each: (max(each.turns_ago, 0), _RANKS.get(each.code, _UNKNOWN)))
    return replace(
        assessment, signals=values, unmeasured=reasons, methods=methods, findings=tuple(findings)
    )


def _measurement(signal: Signal, run: Run, needs_text: bool = True) -> Measurement:
    """A fault in one signal must not cost the answer, or its other signals."""
    lacks_text = needs_text and run.turn.answer is None
    if signal.measure is None or (lacks_text and ("text" in signal.needs or not run.calls)):
        return unmeasured("text")
    try:
        measured = signal.measure(run)
    except Exception as error:
        # The error's own message may quote the user's text.
        log.error("The signal %s raised %s and is left null", signal.name, type(error).__name__)
        return unmeasured("error")
    # With no text, finding nothing must not clear the answer.
    return unmeasured(measured.reason or "text") if lacks_text and not measured.value else measured
