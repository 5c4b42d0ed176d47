"""Finds the past runs of one service whose requests are most like a new one.

Similarity is the cosine of binary terms, each weighted by ln((1 + runs) / (1 + runs with it)) + 1.
A rough score picks candidates in bounded time, and those are then compared exactly.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import accumulate

import msgspec
import numpy as np
from msgspec.structs import replace

from sidecar.answers.past.term_table import Numbers, TermTable
from sidecar.domain.past_run import IndexedRun, Neighbour, RunSketch

_POSTINGS = 40_000  # The most that a search reads for its rare terms, and again for the others.
_SHORTLIST = 1024
_CANDIDATES = 192
_FROM_ONE_SESSION = 8
_SAMPLED, _WIDE = 8, 16_384  # One score in so many is sampled, and fewer among more runs.
_SLOT_MASK = 2**32 - 1

# What Python takes beside the contents. A test holds the sum against the memory in use.
_INDEX_BYTES, _RUN_BYTES, _TERM_BYTES, _POSTING_BYTES = 3000, 560, 260, 10

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(IndexedRun).decode


class RequestIndex:
    """Not safe for threads. Runs take rising slots; a run's row is its slot less `_first`."""

    def __init__(self) -> None:
        self.bytes = _INDEX_BYTES
        self._vocabulary = TermTable()
        self._slots: dict[str, int] = {}
        # Both are empty in a row that is not in use.
        self._terms: list[bytes] = []  # The numbers of each request's terms.
        self._entries: list[bytes] = []  # Each run without them.
        self._first = 0
        self._oldest = 0  # No row before this one is in use.
        self._times: Numbers = np.zeros(16)
        self._sessions: Numbers = np.zeros(16, np.int64)
        self._exchanges: Numbers = np.zeros(16, np.int64)
        self._scales: Numbers = np.zeros(16)  # 1 / sqrt(terms); 0 in a row that is not in use.
        self._ties = _tie_breaks(16)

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
        rest = bytes(memoryview(_encode(replace(run, sketch=replace(run.sketch, request=())))))
        self.bytes += len(rest) - len(self._entries[row])
        self._entries[row] = rest
        self._times[row], self._sessions[row] = run.time.timestamp(), run.session
        self._exchanges[row] = run.exchange

    def remove(self, key: str) -> None:
        row, vocabulary = self._slots.pop(key) - self._first, self._vocabulary
        entry, known = self._entries[row], len(vocabulary.numbers)
        terms = np.frombuffer(self._terms[row], np.int32)
        self._entries[row] = self._terms[row] = b""
        self._scales[row] = self._times[row] = self._sessions[row] = self._exchanges[row] = 0
        for number in vocabulary.discount(terms):
            slots = np.array(vocabulary.postings[number], np.uint32)
            rows = self._rows(slots)
            kept = (rows < len(self._entries)) & (self._scales.take(rows, mode="clip") > 0)
            vocabulary.postings[number] = array("I", slots[kept].tobytes())
        self.bytes -= _RUN_BYTES + len(entry) + _POSTING_BYTES * len(terms)
        self.bytes -= _TERM_BYTES * (known - len(vocabulary.numbers))
        while self._oldest < len(self._entries) and not self._terms[self._oldest]:
            self._oldest += 1

    def nearest(self, run: IndexedRun, count: int) -> list[Neighbour]:
        """Runs from before this one, each of another conversation, the newer first among ties."""
        vocabulary, request = self._vocabulary, set(run.sketch.request)
        known = [vocabulary.numbers[term] for term in request if term in vocabulary.numbers]
        if not known:
            return []
        terms = np.array(known)
        terms = terms[np.lexsort((vocabulary.hashes[terms], vocabulary.counts[terms]))]
        weights = self._squared_weights(np.append(vocabulary.counts[terms], 0))
        weights, unseen = weights[:-1], (len(request) - len(known)) * weights[-1]
        rows, *more = (self._best(dots, run) for dots in self._rough_dots(terms, weights))
        if more:
            rows = np.array(list({*rows.tolist(), *more[0].tolist()}), np.intp)
        if not len(rows):
            return []
        similarities = (self._dots(rows, terms) / np.sqrt(weights.sum() + unseen)).round(9)
        order = np.lexsort((rows, self._times[rows], similarities))[::-1]
        return self._one_each(run, rows[order].tolist(), similarities[order].tolist(), count)

    def _append(self, key: str, request: Sequence[int]) -> None:
        if len(self._entries) == len(self._scales):
            self._make_room()
        row, known = len(self._entries), len(self._vocabulary.numbers)
        self._slots[key] = slot = self._first + row
        terms = self._vocabulary.add(request, slot & _SLOT_MASK)
        self._terms.append(terms.tobytes())
        self._entries.append(b"")
        self._scales[row] = len(terms) ** -0.5
        self.bytes += _RUN_BYTES + _POSTING_BYTES * len(terms)
        self.bytes += _TERM_BYTES * (len(self._vocabulary.numbers) - known)

    def _make_room(self) -> None:
        unused, columns = self._oldest, (self._times, self._sessions, self._exchanges, self._scales)
        room = 16 + (len(self._entries) - unused) // 4
        self._times, self._sessions, self._exchanges, self._scales = (
            np.pad(column[unused:], (0, room)) for column in columns
        )
        del self._entries[:unused], self._terms[:unused]
        self._ties = _tie_breaks(len(self._scales))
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
        postings = list(map(self._vocabulary.postings.__getitem__, terms.tolist()))
        rare = bisect_left(list(accumulate(map(len, postings))), _POSTINGS)
        dots = self._summed(postings[:rare], weights[:rare])
        yield dots
        if common := postings[rare:]:
            newest = 1 + _POSTINGS // len(common)
            yield dots + self._summed([each[-newest:] for each in common], weights[rare:])

    def _summed(self, postings: Sequence["array[int]"], weights: Numbers) -> Numbers:
        size = len(self._entries)
        rows: Numbers = np.frombuffer(b"".join(postings), np.uint32)
        if self._first:
            rows = np.minimum(self._rows(rows), size)
        return np.bincount(rows, weights.repeat(list(map(len, postings))), size + 1)[:size]

    def _best(self, dots: Numbers, run: IndexedRun) -> Numbers:
        """The rows that score highest mostly hold enough, so the others are not looked at."""
        size = len(dots)
        scores = dots * self._scales[:size] * self._ties[:size]
        sample = np.sort(scores[:: _SAMPLED * (1 + size // _WIDE)])
        wanted = 3 * _CANDIDATES * len(sample) // (2 * size)
        while True:
            floor = sample[-wanted] if 0 < wanted < len(sample) else 0.0
            rows = self._allowed((scores > floor).nonzero()[0], scores, run)
            if len(rows) == _CANDIDATES or not floor:
                return rows
            wanted *= 4

    def _allowed(self, rows: Numbers, scores: Numbers, run: IndexedRun) -> Numbers:
        """The best of these rows, with few from any one conversation and none from the run's."""
        allowed = self._times[rows] <= run.time.timestamp()
        if run.session:
            allowed &= self._sessions[rows] != run.session
        rows = rows[allowed]
        if len(rows) > _SHORTLIST:
            rows = rows[scores[rows].argpartition(-_SHORTLIST)[-_SHORTLIST:]]
        rows = rows[(-scores[rows]).argsort()]
        sessions = self._sessions[rows]
        in_order = np.sort(sessions[sessions != 0])
        if (in_order[_FROM_ONE_SESSION:] == in_order[:-_FROM_ONE_SESSION]).any():
            kept = (_repeats(sessions) < _FROM_ONE_SESSION) | (sessions == 0)
            rows, sessions = rows[kept], sessions[kept]
        if run.follows and not sessions.all():
            rows = rows[(sessions != 0) | ~np.isin(self._exchanges[rows], run.follows)]
        return rows[:_CANDIDATES]

    def _dots(self, rows: Numbers, request: Numbers) -> Numbers:
        """Exact, and divided by the length of each run's vector."""
        packed = list(map(self._terms.__getitem__, rows.tolist()))
        terms = np.frombuffer(b"".join(packed), np.int32).astype(np.intp)
        starts = np.fromiter(accumulate(map(len, packed), initial=0), np.intp, len(packed)) // 4
        counts = self._vocabulary.counts
        if len(counts) < len(terms):
            weights = self._squared_weights(counts).take(terms)
        else:
            weights = self._squared_weights(counts.take(terms))
        asked = np.zeros(len(counts), bool)
        asked[request] = True
        shared = np.add.reduceat(weights * asked.take(terms), starts)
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
            if (session := self._sessions.item(row)) and session in sessions:
                continue
            past = _decode(self._entries[row])
            is_past = past.key != run.key and (past.time, past.arrival) <= (run.time, run.arrival)
            if not is_past or (loose_links if session else links).reach(past):
                continue
            neighbours.append(Neighbour(similarity, self._sketch(past, row)))
            if len(neighbours) == count:
                break
            sessions.add(session)
            for each in (links,) if session else (links, loose_links):
                each.add(past)
        return neighbours

    def _run(self, row: int) -> IndexedRun:
        run = _decode(self._entries[row])
        return replace(run, sketch=self._sketch(run, row))

    def _sketch(self, run: IndexedRun, row: int) -> RunSketch:
        request = self._vocabulary.hashes.take(np.frombuffer(self._terms[row], np.int32))
        return replace(run.sketch, request=tuple(request.tolist()))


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


def _tie_breaks(rows: int) -> Numbers:
    """Factors with which newer runs win ties."""
    return 1 + np.arange(rows) * 1e-13


def _repeats(values: Numbers) -> Numbers:
    """For each value, how often it has occurred before."""
    order = np.argsort(values, kind="stable")
    repeats = np.empty(len(values), np.intp)
    repeats[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return repeats
