"""Matches freshly assembled turns to the answers that are already stored. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Set

from msgspec.structs import replace

from sidecar.domain.turn import Turn
from sidecar.traces import richer, same_call


class Reconciler:
    """Collects the changes that keep one answer for each turn, under the id it was first given."""

    def __init__(self, stored: Iterable[Turn]) -> None:
        self.current: dict[str, Turn] = {}  # The turns that were assembled, by answer id.
        self.merged: dict[str, str] = {}  # An answer to remove, and the one that it is part of.
        self.twin_traces: dict[str, str] = {}  # A trace that repeats an answer, and that answer.
        self._turns: dict[str, Turn] = {}
        self._by_trace: dict[str | None, set[str]] = defaultdict(set)
        self._by_response: dict[str | None, set[str]] = defaultdict(set)
        for turn in stored:
            self._index(turn)

    def add_trace(self, trace_id: str, turns: list[Turn], known: Set[str], closing: bool) -> None:
        """`known` holds the ids of the parts that `turns` were assembled from."""
        stored = [self._turns[answer_id] for answer_id in sorted(self._by_trace[trace_id])]
        # Parts that come after a trace was closed are not all of it, and must not replace it.
        partly_known = {old.id for old in stored if not set(old.part_ids) <= known}
        earlier: dict[str, list[str]] = defaultdict(list)
        for old in stored:
            if heir := _heir(old, turns, whole=old.id not in partly_known):
                earlier[heir.id].append(old.id)
        for turn in turns:
            ids = sorted(earlier[turn.id], key=lambda answer_id: answer_id != turn.id)
            awaited = turn.replied and not any(self._turns[key].replied for key in ids)
            if ids and (awaited or partly_known.isdisjoint(ids)):
                self._place(replace(turn, id=ids[0]), absorbing=ids[1:])
            elif not ids and (turn.replied or (closing and not partly_known)):
                self._place(turn, absorbing=[])

    def _place(self, turn: Turn, absorbing: list[str]) -> None:
        if twin := self._twin_of(turn):
            better = richer(twin, turn)
            if repeating := (twin if better is turn else turn).trace_id:
                self.twin_traces[repeating] = twin.id
            if turn.id != twin.id and turn.id in self._turns:
                absorbing = [*absorbing, turn.id]
            turn = replace(better, id=twin.id)
        for answer_id in absorbing:
            self._absorb(answer_id, into=turn.id)
        self.current[turn.id] = turn
        self._index(turn)

    def _twin_of(self, turn: Turn) -> Turn | None:
        ids = self._by_response[turn.response_id] if turn.response_id else ()
        return next((self._turns[key] for key in ids if same_call(self._turns[key], turn)), None)

    def _absorb(self, answer_id: str, into: str) -> None:
        self._forget(answer_id)
        self.current.pop(answer_id, None)
        self.merged[answer_id] = into
        for pointers in (self.merged, self.twin_traces):
            pointers.update({key: into for key, target in pointers.items() if target == answer_id})

    def _index(self, turn: Turn) -> None:
        self._forget(turn.id)
        self._turns[turn.id] = turn
        self._by_trace[turn.trace_id].add(turn.id)
        self._by_response[turn.response_id].add(turn.id)

    def _forget(self, answer_id: str) -> None:
        if old := self._turns.pop(answer_id, None):
            self._by_trace[old.trace_id].discard(answer_id)
            self._by_response[old.response_id].discard(answer_id)


def _heir(old: Turn, turns: list[Turn], whole: bool) -> Turn | None:
    """The turn that a stored one has become. `whole` says that all of its parts are present."""
    parts = set(old.part_ids)

    def kinship(turn: Turn) -> tuple[bool, int, bool]:
        replies_to_it = not old.replied and turn.question == old.question
        return turn.id == old.id, len(parts.intersection(turn.part_ids)), replies_to_it

    closest = max(turns, key=kinship, default=None)
    if closest is None or any(kinship(closest)):
        return closest
    if not whole:
        return None
    # It was a sub-agent's reply, and belongs to the turn that ended next.
    later = (turn for turn in turns if turn.time and old.time and turn.time >= old.time)
    return next(later, turns[-1])
