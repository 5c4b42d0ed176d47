"""Finds the past runs of one service whose requests are most like a new one.

Similarity is the cosine of binary terms, each weighted by ln((1 + runs) / (1 + runs with it)) + 1.
A rough score picks candidates in bounded time, and those are then compared exactly.
"""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from sidecar.answers.past.term_table import Numbers, TermTable
from sidecar.domain.past_run import IndexedRun, Neighbour

_POSTINGS = 40_000  # The most that a search reads for its rare terms, and again for the others.
_SHORTLIST = 1024
_CANDIDATES = 192
_FROM_ONE_SESSION = 8
_SLOT_MASK = 2**32 - 1

# What Python takes beside the contents. A test holds the sum against the memory in use.
_INDEX_BYTES, _RUN_BYTES, _TERM_BYTES, _POSTING_BYTES = 3000, 560, 260, 10

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(IndexedRun).decode


class _Entry(NamedTuple):
    terms: bytes  # The numbers of its request's terms.
    rest: bytes  # The run without them.


class RequestIndex:
    """Not safe for threads. Runs take rising slots; a run's row is its slot less `_first`."""

    def __init__(self) -> None:
        self.bytes = _INDEX_BYTES
        self._vocabulary = TermTable()
        self._slots: dict[str, int] = {}
        self._entries: list[_Entry | None] = []
        self._first = 0
        self._oldest = 0  # No row before this one is in use.
        self._times: Numbers = np.zeros(16)
        self._sessions: Numbers = np.zeros(16, np.int64)
        self._exchanges: Numbers = np.zeros(16, np.int64)
        self._scales: Numbers = np.zeros(16)  # 1 / sqrt(terms); 0 in a row that is not in use.

    def __len__(self) -> int:
        return len(self._slots)

    def get(self, key: str) -> IndexedRun:
        return self._run(self._slots[key] - self._first)

    def oldest(self) -> IndexedRun:
        return self._run(self._oldest)

    def put(self, run: IndexedRun) -> None:
        """Its request has terms. A run that comes again with the same ones keeps its place."""
        request = tuple(dict.fromkeys(run.sketch.request))
        if run.key in self._slots and self.get(run.key).sketch.request != request:
            self.remove(run.key)
        if run.key not in self._slots:
            self._append(run.key, request)
        row = self._slots[run.key] - self._first
        old = self._entry(row)
        rest = bytes(memoryview(_encode(replace(run, sketch=replace(run.sketch, request=())))))
        self._entries[row] = _Entry(old.terms, rest)
        self.bytes += len(rest) - len(old.rest)
        self._times[row], self._sessions[row] = run.time.timestamp(), run.session
        self._exchanges[row] = run.exchange

    def remove(self, key: str) -> None:
        row, vocabulary = self._slots.pop(key) - self._first, self._vocabulary
        entry, known = self._entry(row), len(vocabulary.numbers)
        self._entries[row] = None
        self._scales[row] = self._times[row] = self._sessions[row] = self._exchanges[row] = 0
        terms = np.frombuffer(entry.terms, np.int32)
        for number in vocabulary.discount(terms):
            slots = np.array(vocabulary.postings[number], np.uint32)
            rows = self._rows(slots)
            kept = (rows < len(self._entries)) & (self._scales.take(rows, mode="clip") > 0)
            vocabulary.postings[number] = array("I", slots[kept].tobytes())
        self.bytes -= _RUN_BYTES + len(entry.rest) + _POSTING_BYTES * len(terms)
        self.bytes -= _TERM_BYTES * (known - len(vocabulary.numbers))
        while self._oldest < len(self._entries) and self._entries[self._oldest] is None:
            self._oldest += 1

    def nearest(self, run: IndexedRun, count: int) -> list[Neighbour]:
        """Runs from before this one, each of another conversation, the newer first among ties."""
        vocabulary, request = self._vocabulary, set(run.sketch.request)
        known = [vocabulary.numbers[term] for term in request if term in vocabulary.numbers]
        if not known:
            return []
        terms = np.array(known)
        terms = terms[np.lexsort((vocabulary.hashes[terms], vocabulary.counts[terms]))]
        weights = self._squared_weights(vocabulary.counts[terms])
        unseen = (len(request) - len(known)) * self._squared_weights(np.zeros(1))[0]
        rows = np.unique(
            np.concatenate([self._best(dots, run) for dots in self._rough_dots(terms, weights)])
        )
        if not len(rows):
            return []
        similarities = (self._dots(rows, terms) / np.sqrt(weights.sum() + unseen)).round(9)
        order = np.lexsort((-rows, -self._times[rows], -similarities))
        return self._one_each(run, rows[order].tolist(), similarities[order].tolist(), count)

    def _append(self, key: str, request: Sequence[int]) -> None:
        if len(self._entries) == len(self._scales):
            self._make_room()
        row, known = len(self._entries), len(self._vocabulary.numbers)
        self._slots[key] = slot = self._first + row
        terms = self._vocabulary.add(request, slot & _SLOT_MASK)
        self._entries.append(_Entry(terms.tobytes(), b""))
        self._scales[row] = len(terms) ** -0.5
        self.bytes += _RUN_BYTES + _POSTING_BYTES * len(terms)
        self.bytes += _TERM_BYTES * (len(self._vocabulary.numbers) - known)

    def _make_room(self) -> None:
        unused, columns = self._oldest, (self._times, self._sessions, self._exchanges, self._scales)
        room = 16 + (len(self._entries) - unused) // 4
        self._times, self._sessions, self._exchanges, self._scales = (
            np.pad(column[unused:], (0, room)) for column in columns
        )
        del self._entries[:unused]
        self._first, self._oldest = self._first + unused, 0

    def _rows(self, slots: Numbers) -> Numbers:
        """The subtraction wraps around, which puts a slot from before `_first` out of range."""
        rows: Numbers = slots - np.uint32(self._first & _SLOT_MASK)
        return rows

    def _squared_weights(self, counts: Numbers) -> Numbers:
        weights: Numbers = (np.log((1 + len(self)) / (1 + counts)) + 1) ** 2
        return weights

    def _rough_dots(self, terms: Numbers, weights: Numbers) -> Iterator[Numbers]:
        """Over the rarest terms, for all runs; then with the other terms too, for the newest."""
        postings = [self._vocabulary.postings[term] for term in terms.tolist()]
        rare = int(np.searchsorted(np.cumsum([len(each) for each in postings]), _POSTINGS))
        dots = self._summed(postings[:rare], weights[:rare])
        yield dots
        if common := postings[rare:]:
            newest = 1 + _POSTINGS // len(common)
            yield dots + self._summed([each[-newest:] for each in common], weights[rare:])

    def _summed(self, postings: Sequence["array[int]"], weights: Numbers) -> Numbers:
        size = len(self._entries)
        rows = np.minimum(self._rows(np.frombuffer(b"".join(postings), np.uint32)), size)
        repeated = np.repeat(weights, [len(each) for each in postings])
        return np.bincount(rows, repeated, size + 1)[:size]

    def _best(self, dots: Numbers, run: IndexedRun) -> Numbers:
        rows = np.flatnonzero(dots > 0)
        scores = dots[rows] * self._scales[rows]
        allowed = (scores > 0) & (self._times[rows] <= run.time.timestamp())
        if run.session:
            allowed &= self._sessions[rows] != run.session
        rows = rows[allowed]
        scores = scores[allowed] * (1 + rows * 1e-13)  # Newer runs win ties.
        if len(rows) > _SHORTLIST:
            top = np.argpartition(scores, -_SHORTLIST)[-_SHORTLIST:]
            rows, scores = rows[top], scores[top]
        rows = rows[np.argsort(-scores)]
        sessions = self._sessions[rows]
        kept = _repeats(sessions) < _FROM_ONE_SESSION
        kept[sessions == 0] = ~np.isin(self._exchanges[rows[sessions == 0]], run.follows)
        best: Numbers = rows[kept][:_CANDIDATES]
        return best

    def _dots(self, rows: Numbers, request: Numbers) -> Numbers:
        """Exact, and divided by the length of each run's vector."""
        packed = [self._entry(row).terms for row in rows.tolist()]
        terms = np.frombuffer(b"".join(packed), np.int32).astype(np.intp)
        starts = np.cumsum([0, *(len(each) // 4 for each in packed[:-1])])
        weights = self._squared_weights(self._vocabulary.counts[terms])
        asked = np.zeros(len(self._vocabulary.counts), bool)
        asked[request] = True
        shared = np.add.reduceat(weights * asked[terms], starts)
        dots: Numbers = shared / np.sqrt(np.add.reduceat(weights, starts))
        return dots

    def _one_each(
        self, run: IndexedRun, rows: list[int], similarities: list[float], count: int
    ) -> list[Neighbour]:
        neighbours: list[Neighbour] = []
        sessions: set[int] = set()
        # Of the chosen runs: of all, and of those with no session id.
        links, loose_links = _Links(), _Links()
        for row, similarity in zip(rows, similarities, strict=True):
            if (session := int(self._sessions[row])) and session in sessions:
                continue
            past = _decode(self._entry(row).rest)
            is_past = past.key != run.key and (past.time, past.arrival) <= (run.time, run.arrival)
            if not is_past or (loose_links if session else links).reach(past):
                continue
            neighbours.append(Neighbour(similarity, self._with_request(past, row).sketch))
            if len(neighbours) == count:
                break
            sessions.add(session)
            for each in (links,) if session else (links, loose_links):
                each.add(past)
        return neighbours

    def _entry(self, row: int) -> _Entry:
        entry = self._entries[row]
        assert entry
        return entry

    def _run(self, row: int) -> IndexedRun:
        return self._with_request(_decode(self._entry(row).rest), row)

    def _with_request(self, run: IndexedRun, row: int) -> IndexedRun:
        request = self._vocabulary.hashes[np.frombuffer(self._entry(row).terms, np.int32)]
        return replace(run, sketch=replace(run.sketch, request=tuple(request.tolist())))


class _Links:
    """Tells by their messages whether a run is of the same conversation as one of some others."""

    def __init__(self) -> None:
        self._exchanges: set[int] = set()
        self._followed: set[int] = set()

    def add(self, run: IndexedRun) -> None:
        self._exchanges.add(run.exchange)
        self._followed.update(run.follows)

    def reach(self, run: IndexedRun) -> bool:
        return run.exchange in self._followed or not self._exchanges.isdisjoint(run.follows)


def _repeats(values: Numbers) -> Numbers:
    """For each value, how often it has occurred before."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty(len(values), np.intp)
    repeats[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return repeats
