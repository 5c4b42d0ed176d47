"""A traced text, with what the page marks in it: findings' words, linked values and shades."""

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from markupsafe import Markup, escape

from sidecar.domain.chat import Token
from sidecar.web.pages.conversation.markdown import rendered
from sidecar.web.pages.conversation.shading import shade
from sidecar.web.pages.formats import cut, percent

Stretch = tuple[int, int]

_AROUND = 70  # Characters shown on each side of a quote.
_LONGEST_QUOTE = 400
_PREVIEW = 320
_LINE = 90  # About as many characters fill a line of the page.
_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')

_MARK = Markup('<mark class="{}">')
_SHADE = Markup('<mark class="level-{}" title="{} likely">')
_LINK = Markup('<a class="value" href="#{}" title="{}">')
_SOURCE = Markup('<span class="source" id="{}">')


class Excerpt(NamedTuple):
    before: str
    words: str
    after: str


class ValueLink(NamedTuple):
    anchor: str
    title: str


class _Wrapper(NamedTuple):
    stretch: Stretch
    opening: Markup
    closing: str
    once: bool = False  # It has an id, so it wraps only the first piece of its stretch.


@dataclass(eq=False)
class Passage:
    """Mark it first, and then read `html`."""

    text: str
    style: Literal["plain", "markdown", "code"] = "plain"
    tokens: Sequence[Token] = ()
    marks: dict[Stretch, bool] = field(default_factory=dict)  # Is each only a note's?
    links: dict[Stretch, ValueLink] = field(default_factory=dict)
    sources: dict[Stretch, str] = field(default_factory=dict)  # Where links lead, with their ids.

    def mark(self, quote: str, is_note: bool = False) -> Excerpt | None:
        """Mark a quote, and give it with the words around it. None if it is not here."""
        found = self.find(quote)
        if found is None:
            return None
        self.marks[found] = is_note and self.marks.get(found, True)
        return self.excerpt(*found)

    def find(self, quote: str) -> Stretch | None:
        """White space is ignored, since JSON is laid out anew. "40" is in "1400" only at last."""
        quote = quote.strip("…")[:_LONGEST_QUOTE]
        escaped = json.dumps(quote, ensure_ascii=False)[1:-1]
        for spelling in dict.fromkeys((quote, escaped, quote.replace("\\n", " "))):
            pattern = r"(?:\s|\\[nt])*+".join(map(re.escape, "".join(spelling.split())))
            if pattern and spelling in self.text:
                pattern = re.escape(spelling)
            loose = re.search(pattern, self.text) if pattern else None
            if loose:
                whole = re.compile(rf"(?<!\w)(?<!\d[.,]){pattern}(?!\w|[.,]\d)").search(self.text)
                return (whole or loose).span()
        return None

    def excerpt(self, start: int, end: int) -> Excerpt:
        before, after = self.text[max(start - _AROUND, 0) : start], self.text[end : end + _AROUND]
        if start > _AROUND:
            before = "…" + (before.partition(" ")[2] or before)
        if end + _AROUND < len(self.text):
            after = (after.rpartition(" ")[0] or after) + "…"
        parts = (before, self.text[start:end], after)
        return Excerpt(*(part.replace("**", "") for part in parts))

    @property
    def lines(self) -> int:
        """About how many it takes on the page."""
        return max(self.text.count("\n") + 1, len(self.text) // _LINE)

    @property
    def preview(self) -> str:
        start = cut(" ".join(self.text[: 3 * _PREVIEW].split()), _PREVIEW)
        return re.sub(r"\*\*|(?<!\S)#+ ", "", start) if self.style == "markdown" else start

    @property
    def is_shaded(self) -> bool:
        return any(piece.level for piece in shade(self.text, self.tokens))

    @property
    def html(self) -> Markup:
        is_json = self.style == "markdown" and _JSON_START.match(self.text)
        as_markdown = (
            rendered(self.text, self._piece) if self.style == "markdown" and not is_json else None
        )
        if as_markdown is not None:
            return as_markdown
        tag = Markup(
            "<pre>{}</pre>" if self.style == "code" or is_json else '<p class="plain">{}</p>'
        )
        start = len(self.text) - len(self.text.lstrip("\r\n"))
        return tag.format(self._piece(start, max(len(self.text.rstrip()), start)))

    def _piece(self, start: int, end: int) -> Markup:
        if not (self.marks or self.links or self.sources or self.tokens):
            return escape(self.text[start:end])
        edges, wrappers = self._layout
        parts, place = [], bisect_right(edges, start) - 1
        while edges[place] < end:
            left, right = max(edges[place], start), min(edges[place + 1], end)
            html = str(escape(self.text[left:right]))
            for each in wrappers[place]:
                if not each.once or left == each.stretch[0]:
                    html = f"{each.opening}{html}{each.closing}"
            parts.append(html)
            place += 1
        return Markup("".join(parts))

    @cached_property
    def _layout(self) -> tuple[list[int], list[list[_Wrapper]]]:
        """The places where the marking changes, and what wraps the text after each."""
        found = list(self._wrappers())
        edges = sorted({0, len(self.text), *(edge for each in found for edge in each.stretch)})
        wrappers: list[list[_Wrapper]] = [[] for _ in edges]
        for each in found:
            for place in range(*(bisect_left(edges, edge) for edge in each.stretch)):
                wrappers[place].append(each)
        return edges, wrappers

    def _wrappers(self) -> Iterator[_Wrapper]:
        """The innermost first."""
        start = 0
        for piece in shade(self.text, self.tokens) if self.tokens else ():
            end = start + len(piece.text)
            if piece.level:
                opening = _SHADE.format(piece.level, percent(piece.probability or 0))
                yield _Wrapper((start, end), opening, "</mark>")
            start = end
        for stretch, is_note in self.marks.items():
            yield _Wrapper(stretch, _MARK.format("noted" if is_note else "quoted"), "</mark>")
        for stretch, link in self.links.items():
            yield _Wrapper(stretch, _LINK.format(*link), "</a>")
        for stretch, anchor in self.sources.items():
            yield _Wrapper(stretch, _SOURCE.format(anchor), "</span>", once=True)
