"""Tells what somebody changed in an exported row. No I/O."""

from collections.abc import Sequence

from sidecar.domain.errors import ConflictError, InvalidInputError
from sidecar.domain.feedback import FeedbackEvent
from sidecar.domain.labels import Mistake, counted, is_person, standing, voter
from sidecar.parsing.spreadsheets import may_be_saved_as
from sidecar.review.label_files.rows import (
    ExportedCells,
    ExportedVote,
    ExportKey,
    LabelCells,
    cell_digest,
    cells_of,
    key_of,
    read_key,
    verdict_cell,
)

_Cells = dict[str, str]  # By the fields of `LabelCells`.

_STALE = "the answer has had feedback since this export: export it again and repeat the edit"
_UNCLEAR = (
    "its `{}` is as it once was, and a file with no export_key cannot show whether that is an edit "
    "or an older state: export the answer again"
)


def is_export_of(exported: ExportedCells, history: Sequence[FeedbackEvent]) -> bool:
    """False for a row from another sidecar, or typed under our headers: that is new feedback."""
    return bool(counted(history) and (exported.key or _earlier_states(exported, history)))


def edits_of(correct: bool, exported: ExportedCells, history: Sequence[FeedbackEvent]) -> _Cells:
    """The edited cells that differ from the answer's. Raises where they cannot be applied."""
    cells = {"correct": verdict_cell(correct)} | {
        name: cell
        for name in ("true_label", "remarks", *Mistake._fields)
        if (cell := getattr(exported, name)) is not None
    }
    if exported.votes is not None and not _were_cast(exported.votes, history):
        raise InvalidInputError(
            "its `feedback` is not this answer's. Edit the label beside it, or a `comment`"
        )
    if exported.key:
        return _by_key(read_key(exported.key), cells, exported.labelled_by, history)
    return _by_history(cells, _earlier_states(exported, history), history)


def is_outranked(correct: bool | None, votes: Sequence[FeedbackEvent]) -> bool:
    """Whether automation gave this verdict beside a person. Earlier releases exported it."""
    by_others = [vote.correct for vote in votes if not is_person(vote.reviewer)]
    return correct in by_others and len(by_others) < len(votes)


def _by_key(
    key: ExportKey, cells: _Cells, labelled_by: str | None, history: Sequence[FeedbackEvent]
) -> _Cells:
    now = cells_of(history)

    def edited(given: _Cells) -> _Cells:
        differing = _differing(given, now).items()
        return {n: cell for n, cell in differing if cell_digest(cell) != getattr(key.digests, n)}

    if labelled_by is not None and edited({"labelled_by": labelled_by}):
        raise InvalidInputError(
            "labelled_by cannot be edited: name yourself with --reviewer or in a `reviewer` column"
        )
    edits = edited(cells)
    relabelled = cell_digest(now.correct) != key.digests.correct
    if edits and (relabelled or key_of(key.answer_id, history).statements != key.statements):
        raise ConflictError(_STALE)
    return edits


def _by_history(
    cells: _Cells, states: list[LabelCells], history: Sequence[FeedbackEvent]
) -> _Cells:
    """The row was exported in one of these states, and nothing says in which."""
    now = cells_of(history)
    edits = _differing(cells, now)
    if now not in states:
        if edits and all(_differing(cells, state) for state in states):
            raise ConflictError(_STALE)
        return {}
    for name, cell in edits.items():
        once = any(may_be_saved_as(getattr(state, name), cell) for state in states)
        if once or (name == "correct" and is_outranked(cell == "true", standing(history))):
            raise ConflictError(_UNCLEAR.format(name))
    return edits


def _differing(cells: _Cells, state: LabelCells) -> _Cells:
    return {n: cell for n, cell in cells.items() if not may_be_saved_as(getattr(state, n), cell)}


def _earlier_states(exported: ExportedCells, history: Sequence[FeedbackEvent]) -> list[LabelCells]:
    """The labelled states of the answer, the present one included, that have the row's names."""
    events, names = counted(history), exported.labelled_by
    states = [cells_of(events[:count]) for count in range(1, len(events) + 1)]
    return [
        state
        for state in states
        if state.correct and (names is None or may_be_saved_as(state.labelled_by, names))
    ]


def _were_cast(votes: Sequence[ExportedVote], history: Sequence[FeedbackEvent]) -> bool:
    cast = {(voter(each.reviewer), each.correct) for each in history}
    return all((voter(vote.reviewer), vote.correct) in cast for vote in votes)
