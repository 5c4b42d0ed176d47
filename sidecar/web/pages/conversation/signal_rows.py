"""An answer's signals as rows of a table, and the reasons for those that it lacks."""

from collections import defaultdict
from dataclasses import dataclass

from sidecar.domain.answer import StoredAnswer
from sidecar.signals.registry import FREE_SIGNALS, SIGNALS
from sidecar.signals.wording import reason_text
from sidecar.web.pages import formats, words


@dataclass(frozen=True)
class SignalRow:
    name: str
    figure: str
    about: str
    flags: bool
    threshold: float | None


@dataclass(frozen=True)
class SignalTable:
    rows: list[SignalRow]
    at_zero: list[str]  # The titles of the free signals that found nothing.
    missing: dict[str, list[str]]  # Titles, by the reason that they were not measured.


def signal_table(scored: StoredAnswer, thresholds: dict[str, float]) -> SignalTable:
    assessment, reasons = scored.assessment, scored.verdict.flag_reasons
    measured = {name: value for name, value in assessment.measures().items() if value is not None}
    if all(each.kind == "deterministic" or each.entropy is None for each in assessment.tools):
        measured.pop("tool_entropy", None)  # The 0 of plain tools must not read as "sure".
    rows, at_zero = [], []
    for name, value in (measured | assessment.signals).items():
        if name in FREE_SIGNALS and not value:
            at_zero.append(words.score(name))
            continue
        rounded = round(value, 2) if name in FREE_SIGNALS else value
        figure = f"{value:.3f}" if name in measured else f"{rounded:g}"
        rows.append(
            SignalRow(name, figure, _about(scored, name), name in reasons, thresholds.get(name))
        )
    parts = assessment.signal_parts
    rows.sort(key=lambda row: (not row.flags, row.name in FREE_SIGNALS, -parts.get(row.name, 0)))
    missing = defaultdict(list)
    for name, code in assessment.unmeasured.items():
        missing[formats.cause(reason_text(name, code))].append(words.score(name))
    for name, reason in assessment.unavailable.items():
        missing[formats.cause(reason)].append(words.score(name))
    return SignalTable(rows, at_zero, dict(missing))


def _about(scored: StoredAnswer, name: str) -> str:
    if name not in SIGNALS:
        return "Your team's own signal."
    method, note = scored.assessment.methods.get(name), scored.assessment.notes.get(name)
    unit = "in nats" if SIGNALS[name].unit == "nats" else None
    return " · ".join(
        filter(
            None,
            (SIGNALS[name].description.rstrip("."), unit, method, note and formats.cause(note)),
        )
    )
