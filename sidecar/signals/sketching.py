"""Reduces a run to the few hashes by which later runs are compared with it."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from sidecar.domain.past_run import RunSketch
from sidecar.signals.conversation import RunCall, RunTurn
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
    """A hash for each short argument of each tool."""
    made = (f"{call.name} {each}" for call in calls for each in _arguments(call.use.arguments))
    return _hashes(made, _MAX_DECISIONS)


def _terms(text: str) -> Iterator[str]:
    words = dict.fromkeys(words_in(text))
    return (stem(w) if w.isalpha() else w for w in words if w not in FUNCTION_WORDS and len(w) > 1)


def _arguments(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _arguments(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from _arguments(item, key)
    elif value is not None and len(text := str(value)) <= _MAX_VALUE:
        yield f"{key}={text.removesuffix('.0').casefold()}"


def _hashes(terms: Iterable[str], most: int) -> tuple[int, ...]:
    first = islice(dict.fromkeys(terms), most)
    return tuple(sorted({zlib.crc32(term.encode(errors="replace")) for term in first}))
