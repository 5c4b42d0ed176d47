"""Renders a model's Markdown. Its HTML stays text, and nothing in it loads or can be clicked."""

import re
from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_LONGEST = 100_000  # More would take a noticeable time.
_SYNTAX = re.compile(r"[*`|#>\[~]|(?<!\w)_|^\s*(?:[-+=]|\d+[.)])", re.MULTILINE)
_LETTER = re.compile(r"[^\W\d_]")


class _Parser(MarkdownIt):
    def normalizeLink(self, url: str) -> str:  # noqa: N802
        """An address is only shown, as it was written."""
        return url


# Without these rules every piece of text is in the source as it stands, and can be marked there.
# Indented code is off since prompts are often indented as a whole.
_PARSER = _Parser("js-default", {"html": False, "breaks": True}).disable(
    ["autolink", "code", "entity", "image", "reference", "text_join"]
)


class _TextLostError(Exception):
    """Rendering would hide some of the text, such as the cells beyond a table's header."""


def rendered(source: str, marked: Callable[[int, int], Markup]) -> Markup | None:
    """`marked` gives the HTML of a stretch of the source. None if it is better shown as it is."""
    if len(source) > _LONGEST or not _SYNTAX.search(source):
        return None
    tokens, text = _PARSER.parse(source), _SourceText(source, marked)
    try:
        for token in tokens:
            _rewrite_block(token, text)
        text.skip_to(len(source))
    except _TextLostError:
        return None
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


class _SourceText:
    """Follows the parsed text through the source."""

    def __init__(self, source: str, marked: Callable[[int, int], Markup]) -> None:
        self._source, self._marked, self._done = source, marked, 0

    def take(self, text: str) -> str:
        return "\n".join(self._take_line(line) for line in text.split("\n"))

    def skip_to(self, place: int) -> None:
        if place < 0 or _LETTER.search(self._source, self._done, place):
            raise _TextLostError
        self._done = place

    def _take_line(self, line: str) -> str:
        if not line.strip():
            return line
        self.skip_to(self._source.find(line, self._done))
        start, self._done = self._done, self._done + len(line)
        return str(self._marked(start, self._done))


def _rewrite_block(token: Token, text: _SourceText) -> None:
    token.attrs = {}  # A table's alignment is an inline style, which the pages forbid.
    if token.type == "list_item_open" and token.info:
        text.take(token.info)
        token.attrs = {"value": int(token.info)}
    elif token.type in ("heading_open", "heading_close"):
        token.tag = "h4"  # Below the page's own headings.
    elif token.type == "fence":
        language = f"<small>{text.take(token.info)}</small>" if token.info else ""
        _as_html(token, f"<pre>{language}{text.take(token.content)}</pre>")
    address: list[str] = []
    for child in token.children or ():
        if child.type in ("text", "text_special"):
            _as_html(child, text.take(child.content))
        elif child.type == "code_inline":
            _as_html(child, f"<code>{text.take(child.content)}</code>")
        elif child.type == "link_open":
            address = list(map(str, child.attrs.values()))
            _as_html(child, "")
        elif child.type == "link_close":
            _as_html(child, f' <span class="address">({" ".join(map(text.take, address))})</span>')


def _as_html(token: Token, html: str) -> None:
    token.type, token.content = "html_inline", html
