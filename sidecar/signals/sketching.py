"""Reduces a run to the few hashes by which later runs are compared with it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from sidecar.domain.past_run import RunSketch
from sidecar.signals.conversation import RunCall, RunTurn, leaves_of
from sidecar.signals.words import FUNCTION_WORDS, stem, words_in

_MAX_TERMS = 200
_MAX_DECISIONS = 100
_MAX_VALUE = 40  # A longer argument is prose, which no two runs word alike.


def sketch_of(turns: Sequence[RunTurn]) -> RunSketch:
    calls = [call for turn in turns for call in turn.calls if call.failure is None]
    return RunSketch(
        request=_hashes(_terms(" ".join(turn.question[:2000] for turn in turns)), _MAX_TERMS),
        tools=tuple(sorted({call.name[:200] for call in calls})[:_MAX_DECISIONS]),
        decisions=decisions_of(calls),
        reply=_hashes(_terms(turns[-1].reply[:4000]), _MAX_TERMS),
        turns=len(turns),
    )


def decisions_of(calls: Iterable[RunCall]) -> tuple[int, ...]:
    made = (decision for call in calls for decision, _, _ in decisions_in(call))
    return tuple(sorted(islice(dict.fromkeys(made), _MAX_DECISIONS)))


def decisions_in(call: RunCall) -> Iterator[tuple[int, str, str]]:
    """Each short argument's hash, with its key and its value."""
    for key, text in leaves_of(call.use.arguments):
        if len(text) > _MAX_VALUE:
            continue
        value = _hash(text.removesuffix(".0").casefold()) & 0xFFFF
        yield _hash(f"{call.name} {key}") & 0xFFFF0000 | value, key, text


def parameter_of(decision: int) -> int:
    """The half of a decision's hash that stands for its tool and key, whatever the value."""
    return decision >> 16


def _terms(text: str) -> Iterator[str]:
    words = dict.fromkeys(words_in(text))
    return (stem(w) if w.isalpha() else w for w in words if w not in FUNCTION_WORDS and len(w) > 1)


def _hashes(terms: Iterable[str], most: int) -> tuple[int, ...]:
    return tuple(sorted(set(map(_hash, islice(dict.fromkeys(terms), most)))))


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
