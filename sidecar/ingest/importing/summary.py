"""What the answers of an import's input are like, whichever run stored them."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from sidecar.answers.context import Context
from sidecar.domain.answer import StoredAnswer
from sidecar.ingest.importing.storing import ImportCounts
from sidecar.store import answers
from sidecar.traces.misreadings import misreadings_of

_AT_ONCE = 100
_WORST_SHOWN = 5


@dataclass
class ImportSummary:
    answers: int = 0
    new: int = 0
    flagged: int = 0
    labelled: int = 0
    new_without_text: int = 0
    too_old_to_learn_from: int = 0  # Among the labelled.
    first: datetime | None = None
    last: datetime | None = None
    services: Counter[str] = field(default_factory=Counter)
    findings: Counter[str] = field(default_factory=Counter)  # Of the flagged answers.
    misread: Counter[str] = field(default_factory=Counter)  # By symptom.
    worst: list[StoredAnswer] = field(default_factory=list)


def answer_ids(context: Context, counts: ImportCounts) -> list[list[str]]:
    """In batches."""
    found: set[str] = set()
    for column, keys in (("trace_id", counts.trace_ids), ("id", counts.record_ids)):
        for chunk in _chunks(keys):
            with context.database.read() as connection:
                found.update(*answers.ids_by(connection, column, chunk).values())
    return list(_chunks(found))


def summarise_import(context: Context, batches: list[list[str]], began: datetime) -> ImportSummary:
    summary, window_start = ImportSummary(), began - context.settings.calibration.window
    for ids in batches:
        with context.database.read() as connection:
            stored = answers.get_many(connection, ids, "turn")
        for scored in stored:
            _add(summary, scored, scored.received_at >= began, scored.time < window_start)
        flagged = [scored for scored in stored if scored.verdict.flagged]
        ranked = sorted(summary.worst + flagged, key=lambda each: -(each.verdict.doubt or 0))
        summary.worst = ranked[:_WORST_SHOWN]
    return summary


def _add(summary: ImportSummary, scored: StoredAnswer, is_new: bool, is_old: bool) -> None:
    summary.answers += 1
    summary.new += is_new
    summary.new_without_text += is_new and scored.turn.text_removed
    summary.labelled += scored.label is not None
    summary.too_old_to_learn_from += scored.label is not None and is_old
    summary.first = min(summary.first or scored.time, scored.time)
    summary.last = max(summary.last or scored.time, scored.time)
    summary.services[scored.turn.service] += 1
    turn = scored.turn
    summary.misread.update(each.symptom for each in misreadings_of(turn))
    if turn.replied and turn.answer is None and not turn.text_removed:
        summary.misread["lack the text of their reply"] += 1
    if scored.verdict.flagged:
        summary.flagged += 1
        own = (each.code for each in scored.assessment.findings if each.turns_ago <= 0)
        summary.findings.update(sorted(set(own)))


def _chunks(keys: set[str]) -> Iterator[list[str]]:
    ordered = sorted(keys)
    return (ordered[start : start + _AT_ONCE] for start in range(0, len(ordered), _AT_ONCE))
