"""A traced text, with the words that findings quote marked in it."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from sidecar.domain.chat import Token
from sidecar.web.pages.shading import ShadedText, shade

Stretch = tuple[int, int]

_AROUND = 70  # Characters shown on each side of a quote.
_LONGEST_QUOTE = 400


@dataclass
class Passage:
    """Past `limit`, only what is quoted is shown. `anchor` is the id of what holds it."""

    anchor: str
    text: str
    limit: int
    tokens: Sequence[Token] = ()
    marks: dict[Stretch, bool] = field(default_factory=dict)  # Is each only a note's?

    def mark(self, quote: str, is_note: bool = False) -> list[ShadedText] | None:
        """Mark a quote, and give it with the words around it. None if it is not here."""
        found = _find(quote, self.text)
        if found is None:
            return None
        self.marks.setdefault(found, is_note)
        return self._excerpt(*found, is_note)

    @property
    def pieces(self) -> list[ShadedText]:
        shown = _marked(shade(self.text[: self.limit], self.tokens), self.marks)
        beyond = sorted(mark for mark in self.marks if mark[1] > self.limit)
        for mark in beyond:
            shown += [ShadedText("\n"), *self._excerpt(*mark, self.marks[mark])]
        return shown if beyond or len(self.text) <= self.limit else [*shown, ShadedText("…")]

    def _excerpt(self, start: int, end: int, is_note: bool) -> list[ShadedText]:
        before, after = self.text[max(start - _AROUND, 0) : start], self.text[end : end + _AROUND]
        if start > _AROUND:
            before = "…" + (before.partition(" ")[2] or before)
        if end + _AROUND < len(self.text):
            after = (after.rpartition(" ")[0] or after) + "…"
        return [
            ShadedText(before),
            ShadedText(self.text[start:end], quoted=kind_of(is_note)),
            ShadedText(after),
        ]


def kind_of(is_note: bool) -> Literal["quoted", "noted"]:
    return "noted" if is_note else "quoted"


def _find(quote: str, text: str) -> Stretch | None:
    """White space is ignored, since JSON is laid out anew. "40" is not sought in "1400" first."""
    quote = quote.strip("…")[:_LONGEST_QUOTE]
    for spelling in dict.fromkeys((quote, json.dumps(quote, ensure_ascii=False)[1:-1])):
        pattern = r"(?:\s|\\[nt])*+".join(map(re.escape, "".join(spelling.split())))
        loose = re.search(pattern, text) if pattern else None
        if loose:
            whole = re.compile(rf"(?<!\w)(?<!\d[.,]){pattern}(?!\w|[.,]\d)").search(text)
            return (whole or loose).span()
    return None


def _marked(pieces: Sequence[ShadedText], marks: dict[Stretch, bool]) -> list[ShadedText]:
    split, start = [], 0
    for piece in pieces:
        end = start + len(piece.text)
        edges = {start, end, *(edge for mark in marks for edge in mark if start < edge < end)}
        for left, right in pairwise(sorted(edges)):
            notes = [is_note for (low, high), is_note in marks.items() if low <= left < high]
            quoted = kind_of(all(notes)) if notes else None
            split.append(
                ShadedText(piece.text[left - start : right - start], piece.probability, quoted)
            )
        start = end
    return split
