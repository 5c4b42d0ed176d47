"""Applies the rows of a file of labels. An exported row counts only for what was edited in it."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import count

from msgspec.structs import asdict, replace

from sidecar.answers.context import Transaction
from sidecar.answers.feedback import addressing
from sidecar.answers.feedback.addressing import COLUMNS
from sidecar.answers.feedback.labelling import store_feedback
from sidecar.answers.feedback.verdicts import store_verdicts
from sidecar.answers.text.storable import storable_feedback
from sidecar.domain.answer import StoredAnswer
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import SESSION, FeedbackEvent, address_of, event_of
from sidecar.domain.labels import CORRECTION, is_person, label_of, mistake_of, rank, standing
from sidecar.parsing import spreadsheets
from sidecar.review.label_files import edits
from sidecar.review.label_files.rows import (
    ExportedCells,
    LabelRow,
    RowResult,
    cells_of,
    mistake_in,
    text_start,
    verdict_cell,
)
from sidecar.store import answers, erasures, feedback

_TICK = timedelta(microseconds=1)
_REMEDY = 'import that column as text, or write an id that is right as ="ID"'


def store_rows(tx: Transaction, rows: Sequence[LabelRow]) -> list[RowResult]:
    """One result for each row. Sending the same rows again changes nothing."""
    checked = with_true_ids(tx, rows)
    usable = {place: row for place, row in enumerate(checked) if isinstance(row, LabelRow)}
    given = {place: event_of(row.feedback, "api", tx.now, place) for place, row in usable.items()}
    verdicts = {place: each for place, each in given.items() if each.is_verdict}
    labels = {place: row for place, row in usable.items() if place not in verdicts}
    results = dict(zip(labels, _store(tx, list(labels.values())), strict=True))
    for place, result in zip(verdicts, store_verdicts(tx, list(verdicts.values())), strict=True):
        results[place] = RowResult(**asdict(result))
    return [row if isinstance(row, RowResult) else results[n] for n, row in enumerate(checked)]


def _store(tx: Transaction, rows: Sequence[LabelRow]) -> list[RowResult]:
    found, locked = addressing.lock_addressed(tx, [address_of(row.feedback) for row in rows])
    histories = feedback.histories(tx.connection, list(locked))
    results: dict[int, RowResult] = {}
    pending: list[tuple[int, FeedbackEvent]] = []
    positions = count()
    for index, (row, where) in enumerate(zip(rows, found, strict=True)):
        history = histories.get(where.answer_id or "", [])
        try:
            new = _statements(tx, row, locked.get(where.answer_id or ""), history)
        except InvalidInputError as error:
            results[index] = RowResult("rejected", where.answer_id, str(error))
            continue
        results[index] = RowResult("unchanged", where.answer_id)
        new = [replace(each, position=next(positions)) for each in new]
        history += new
        pending += [(index, each) for each in new]
    stored = store_feedback(tx, [statement for _, statement in pending])
    for (index, statement), result in zip(pending, stored, strict=True):
        history = histories.get(result.answer_id or "", [])
        results[index] = RowResult(**asdict(result))
        if not rows[index].exported and _is_outvoted(statement, history):
            reason = "its vote is stored, but other reviewers' votes decide the label"
            results[index] = RowResult("outvoted", result.answer_id, reason)
    return [results[index] for index in range(len(rows))]


def _statements(
    tx: Transaction, row: LabelRow, scored: StoredAnswer | None, history: Sequence[FeedbackEvent]
) -> list[FeedbackEvent]:
    given, exported = event_of(row.feedback, "api", tx.now, 0), row.exported
    if exported is None:
        return [given]
    if given.correct is None:
        raise InvalidInputError("an exported row needs its verdict")
    if scored is None or not edits.is_export_of(exported, history):
        return _restored(given, exported)
    edited = edits.edits_of(given.correct, exported, history)
    return _corrections(tx, given, edited, scored, history) if edited else []


def _corrections(
    tx: Transaction,
    given: FeedbackEvent,
    edits: dict[str, str],
    scored: StoredAnswer,
    history: Sequence[FeedbackEvent],
) -> list[FeedbackEvent]:
    """One, unless it has been made already and privacy has since changed its words."""
    if not is_person(given.reviewer):
        raise InvalidInputError(f"only a person can correct a label, not {given.reviewer!r}")
    cells = cells_of(history)._replace(**edits)
    if edits.get("correct") == "true":  # The old mistake is no longer one.
        cells = cells._replace(step="", category="")._replace(**edits)
    correction = replace(
        given,
        source=CORRECTION,
        true_label=cells.true_label or None,
        **mistake_in(cells)._asdict(),
        comment="\n".join(filter(None, (cells.remarks, given.comment))) or None,
        # Another replica's clock may be ahead of this one.
        given_at=max(tx.now, *(each.given_at + _TICK for each in history)),
    )
    kept = storable_feedback(tx.settings, correction, scored)
    if edits.get("remarks") and kept.comment is None:
        raise InvalidInputError(
            "its remarks cannot be stored, since the answer's text is not kept ([privacy]): "
            "empty that cell"
        )
    return [] if cells_of([*history, kept])[:-1] == cells_of(history)[:-1] else [correction]


def _restored(given: FeedbackEvent, exported: ExportedCells) -> list[FeedbackEvent]:
    """The labels that another sidecar exported, under the names of those who gave them."""
    label = replace(given, true_label=exported.true_label or None, comment=exported.remarks or None)
    label = replace(label, **mistake_in(exported)._asdict())
    if not exported.votes:
        names = [name for name in (exported.labelled_by or "").split(", ") if name]
        deciding = ", ".join(name for name in names if rank(name) == max(map(rank, names)))
        return [replace(label, reviewer=deciding[:200] or given.reviewer)]
    votes = [
        replace(given, **asdict(vote), position=place) for place, vote in enumerate(exported.votes)
    ]
    cells = cells_of(votes)
    same = (cells.correct, cells.true_label) == (
        verdict_cell(label.correct),
        label.true_label or "",
    )
    same &= exported.step is None or mistake_of(votes) == mistake_in(exported)
    if same or (not exported.key and edits.is_outranked(given.correct, votes)):
        return votes
    return [*votes, replace(label, source=CORRECTION)]


def _is_outvoted(statement: FeedbackEvent, history: Sequence[FeedbackEvent]) -> bool:
    return statement in standing(history) and label_of(history)[0] != statement.correct


def with_true_ids(tx: Transaction, rows: Sequence[LabelRow]) -> list[LabelRow | RowResult]:
    """Each row with the id that it means, or its refusal."""
    wanted = [_spellings(row) for row in rows]
    names = set().union(*wanted)
    columns_of = COLUMNS | {SESSION: (SESSION,)}
    stored = {
        column: erasures.stored_as(tx.connection, column, names) if names else set()
        for column in (*COLUMNS["id"], SESSION)
    }
    checked: list[LabelRow | RowResult] = []
    for row, spellings in zip(rows, wanted, strict=True):
        columns = columns_of[address_of(row.feedback).target_kind]
        found = {name for column in columns for name in spellings & stored[column]}
        checked.append(_checked(tx, row, found) if spellings else row)
    return checked


def _spellings(row: LabelRow) -> set[str]:
    cell = address_of(row.feedback).target
    if row.exact_id:
        return set()
    if spreadsheets.is_number(cell):
        return spreadsheets.spellings(cell)
    return {cell} if spreadsheets.is_date(cell) else set()


def _checked(tx: Transaction, row: LabelRow, found: set[str]) -> LabelRow | RowResult:
    cell = address_of(row.feedback).target
    if row.exported and row.feedback.answer_id and found:
        candidates = [each for key in sorted(found) if (each := answers.get(tx.connection, key))]
        if meant := _described(row.exported, candidates):
            return replace(row, feedback=replace(row.feedback, answer_id=meant.id))
        doubt = "and the row's other cells do not single out one answer"
    elif others := sorted(found - {cell}):
        doubt = f"and it may stand for the stored id {others[0]!r}"
    elif spreadsheets.may_have_lost_digits(cell):
        doubt = "since it keeps only 15 digits"
    elif not found and spreadsheets.is_date(cell):
        doubt = "since it reads as a date and no answer has it"
    else:
        return row
    reason = f"a spreadsheet may have rewritten the id {cell!r}, {doubt}: {_REMEDY}"
    return RowResult("rejected", reason=reason)


def _described(cells: ExportedCells, candidates: Sequence[StoredAnswer]) -> StoredAnswer | None:
    """The time comes last, since another sidecar may have received the same answer later."""

    def agrees(text: str | None, cell: str | None) -> bool:
        return not (text and cell) or spreadsheets.may_be_saved_as(text_start(text), cell or "")

    alike = [
        each
        for each in candidates
        if agrees(each.turn.question, cells.question) and agrees(each.turn.answer, cells.answer)
    ]
    if len(alike) > 1:
        alike = [each for each in alike if each.time.isoformat() == cells.time]
    return alike[0] if len(alike) == 1 else None
