"""Matches freshly assembled turns to the answers that are already stored. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.traces import resumes, richer, same_call, with_ids


class Reconciler:
    """Collects the changes that keep one answer for each turn, and each reply under its own id."""

    def __init__(self, stored: Iterable[Turn]) -> None:
        self.current: dict[str, Turn] = {}  # The turns that were assembled, by answer id.
        self.merged: dict[str, str] = {}  # An answer to remove, and the one that it is part of.
        self.replaced: set[str] = set()  # Stored replies that proved not to be the answer.
        self.twin_traces: dict[str, str] = {}  # A trace that repeats an answer, and that answer.
        self._turns: dict[str, Turn] = {}
        self._by_trace: dict[str | None, set[str]] = defaultdict(set)
        self._by_response: dict[str | None, set[str]] = defaultdict(set)
        self._by_call: dict[str, set[str]] = defaultdict(set)
        for turn in stored:
            self._index(turn)

    def add_trace(
        self, trace_id: str, turns: list[Turn], parts: Sequence[ParsedSpan], closing: bool
    ) -> None:
        """`turns` were assembled from `parts`."""
        known = {part.id for part in parts}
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
                self._succeed(turn, ids)
            elif not ids and (turn.replied or (closing and not partly_known)):
                self._place(turn, absorbing=[])
        if partly_known:
            taken = {part_id for turn in turns if turn.replied for part_id in turn.part_ids}
            late = [part for part in parts if part.identifies and part.id not in taken]
            for answer_id in sorted(partly_known & self._turns.keys()):
                if not self._turns[answer_id].is_record:  # Its trace id is only a link.
                    self._add_ids(answer_id, late)

    def add_turn(self, turn: Turn) -> None:
        """A turn of a closed trace, of which no answer is stored."""
        self._place(turn, absorbing=[])

    def _succeed(self, turn: Turn, ids: list[str]) -> None:
        """Put a turn in the place of the stored answers that have become part of it."""
        self.replaced.update(key for key in ids if _is_other_reply(self._turns[key], turn))
        kept = next((key for key in ids if key not in self.replaced), turn.id)
        self._place(replace(turn, id=kept), absorbing=[key for key in ids if key != kept])

    def _add_ids(self, answer_id: str, sources: Sequence[ParsedSpan | Turn]) -> None:
        old = self._turns[answer_id]
        if (turn := with_ids(old, sources)) != old:
            self.current[answer_id] = self._turns[answer_id] = turn

    def _place(self, turn: Turn, absorbing: list[str]) -> None:
        for later in self._with_calls(turn.paused_calls):
            if resumes(later, turn):
                self._join_pause(turn, later.id, absorbing)
                return
        if twin := self._twin_of(turn):
            better = richer(twin, turn)
            if repeating := (twin if better is turn else turn).trace_id:
                self.twin_traces[repeating] = twin.id
            if turn.id != twin.id and turn.id in self._turns:
                absorbing = [*absorbing, turn.id]
            turn = replace(with_ids(better, [twin, turn]), id=twin.id)
        for answer_id in absorbing:
            self._absorb(answer_id, into=turn.id)
        self.current[turn.id] = turn
        self._index(turn)
        for call in turn.resumed_calls:
            paused = (each for each in self._with_calls([call]) if resumes(turn, each))
            if latest := next(paused, None):
                self._join_pause(latest, turn.id, [])

    def _join_pause(self, paused: Turn, into: str, absorbing: list[str]) -> None:
        """A turn that went on in another trace is no answer of its own."""
        for answer_id in self._turns.keys() & {paused.id, *absorbing}:
            self._absorb(answer_id, into)
        if paused.trace_id:
            self.twin_traces[paused.trace_id] = into
        self._add_ids(into, [paused])

    def _with_calls(self, calls: Iterable[str]) -> list[Turn]:
        """The turns that stopped at any of these calls or went on from it, latest first."""
        found = [self._turns[key] for call in calls for key in self._by_call[call]]
        return sorted(found, key=lambda t: (t.time.timestamp() if t.time else 0, t.id))[::-1]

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
        for call in turn.paused_calls + turn.resumed_calls:
            self._by_call[call].add(turn.id)

    def _forget(self, answer_id: str) -> None:
        if old := self._turns.pop(answer_id, None):
            self._by_trace[old.trace_id].discard(answer_id)
            self._by_response[old.response_id].discard(answer_id)
            for call in old.paused_calls + old.resumed_calls:
                self._by_call[call].discard(answer_id)


def _is_other_reply(old: Turn, turn: Turn) -> bool:
    """Whether what was stored as the reply, and perhaps labelled, is not this turn's."""
    if not old.replied:
        return False
    if not turn.replied:
        return True
    if old.id == turn.id:  # The same span, though late logs may complete its text.
        return False
    if old.answer is None or turn.answer is None or "answer" in old.gaps:
        return bool(old.response_id and turn.response_id and old.response_id != turn.response_id)
    return old.answer != turn.answer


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
