"""Matches freshly assembled turns to the answers that are already stored. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Set

from msgspec.structs import replace

from sidecar.domain.turn import Turn
from sidecar.traces import richer, same_call


class Reconciler:
    """Collects the changes that keep one answer for each turn, under the id it was first given."""

    def __init__(self, stored: Iterable[Turn]) -> None:
        self.changed: dict[str, Turn] = {}  # New and revised turns, by answer id.
        self.merged: dict[str, str] = {}  # An answer to remove, and the one that it is part of.
        self.twin_traces: dict[str, set[str]] = defaultdict(set)  # Other traces of an answer.
        self._turns: dict[str, Turn] = {}
        self._by_trace: dict[str | None, set[str]] = defaultdict(set)
        self._by_response: dict[str | None, set[str]] = defaultdict(set)
        for turn in stored:
            self._index(turn)

    def add_trace(self, trace_id: str, turns: list[Turn], known: Set[str], closing: bool) -> None:
        """`known` holds the ids of the parts that `turns` were assembled from."""
        unmatched = [self._turns[answer_id] for answer_id in sorted(self._by_trace[trace_id])]
        unmatched = [turn for turn in unmatched if turn.trace_id == trace_id]
        # Parts that come again, or come very late, after the trace was closed, are not all of it.
        reopened = any(not set(turn.part_ids) <= known for turn in unmatched)
        own_ids = {turn.id for turn in turns}
        for turn in turns:
            earlier = _earlier_forms(turn, unmatched, own_ids)
            if earlier:
                unmatched = [old for old in unmatched if old not in earlier]
                self._revise(earlier, turn, known)
            elif turn.replied or (closing and not reopened):
                self._add(turn)

    def _revise(self, earlier: list[Turn], turn: Turn, known: Set[str]) -> None:
        kept, *extra = earlier
        if not all(set(old.part_ids) <= known for old in earlier):
            return
        if set(kept.part_ids) == set(turn.part_ids) and not extra:
            return
        self._put(replace(turn, id=kept.id))
        self.merged.update((old.id, kept.id) for old in extra)

    def _add(self, turn: Turn) -> None:
        twin = self._twin_of(turn)
        if twin is None:
            # An id that is taken belongs to an answer which this trace's twin has improved on.
            if turn.id not in self._turns:
                self._put(turn)
            return
        better = richer(twin, turn)
        poorer = twin if better is turn else turn
        self.twin_traces[twin.id].update(filter(None, [poorer.trace_id]))
        if better is turn:
            self._put(replace(turn, id=twin.id))

    def _twin_of(self, turn: Turn) -> Turn | None:
        if turn.response_id is None:
            return None
        others = (self._turns[answer_id] for answer_id in self._by_response[turn.response_id])
        return next((other for other in others if same_call(other, turn)), None)

    def _put(self, turn: Turn) -> None:
        self.changed[turn.id] = turn
        self._index(turn)

    def _index(self, turn: Turn) -> None:
        self._turns[turn.id] = turn
        self._by_trace[turn.trace_id].add(turn.id)
        self._by_response[turn.response_id].add(turn.id)


def _earlier_forms(turn: Turn, stored: list[Turn], own_ids: Set[str]) -> list[Turn]:
    """The stored turns that this one grew from, the one with its own id first."""
    parts = set(turn.part_ids)
    same = [old for old in stored if old.id == turn.id]
    grown = [old for old in stored if old.id not in own_ids and parts.intersection(old.part_ids)]
    return same + grown
