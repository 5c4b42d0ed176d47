"""Splits JSON text into objects, whether one to a line, pretty-printed, joined or in arrays.

Only one object is in memory at a time, and a broken one costs only its own lines.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from sidecar.domain.errors import InvalidInputError
from sidecar.ingest.files.source import CHUNK, ByteStream
from sidecar.parsing.encodings import text_decoder

# Also what `cat` leaves between files, the separator of JSON sequences, and DOS's end mark.
_BETWEEN = re.compile(r"[\s,\ufeff\x1a\x1e]*")
_PRETTY = re.compile(r"\{[ \t]*\n\s*[^\s{]")
_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[\[\]{},\n]')
_ENDS = re.compile(r"[ \t]*(?:\n|$)")
_DECODER = json.JSONDecoder()
_AHEAD = 200
_LONGEST_SKIPPED = 2**21

Found = tuple[int, dict[str, Any] | InvalidInputError]


def read_objects(source: ByteStream, limit: int) -> Iterator[Found]:
    """Each object, or why there is none, with its line number."""
    text = _Text(source)
    arrays: list[int] = []  # The lines on which the open arrays began.
    while character := text.next_character():
        if character == "[":
            arrays.append(text.line)
            text.advance(text.position + 1)
        elif character == "]" and arrays:
            arrays.pop()
            text.advance(text.position + 1)
        else:
            start = text.line
            text.look_ahead()
            found = _read_object(text, limit) if character == "{" else _not_an_object(text)
            line, value = found
            if isinstance(value, InvalidInputError) and not (arrays and _skip_item(text)):
                _skip_object(text)
                if start in arrays and text.line <= start + 1:
                    value = InvalidInputError(f"{value}; the rest of its line is skipped")
                    arrays = [opened for opened in arrays if opened != start]
            yield line, value
    if arrays:
        yield arrays[0], InvalidInputError("this array is never closed: is the file cut short?")


class _Text:
    """A window on the text, which knows the line and column of its position."""

    def __init__(self, source: ByteStream) -> None:
        self._source = source
        self._decoder = text_decoder(source.peek(8))
        self.window = ""
        self.position = 0
        self.line = 1
        self.column = 0

    def extend(self) -> bool:
        """Drop what was read, and at least double the rest. False at the end of the text."""
        data = self._source.read(max(CHUNK, len(self.window) - self.position))
        more = self._decoder.decode(data, final=not data)
        if data or more:
            self.window, self.position = self.window[self.position :] + more, 0
        return bool(data or more)

    def advance(self, position: int) -> None:
        self.line, self.column = self.place_of(position)
        self.position = position

    def place_of(self, position: int) -> tuple[int, int]:
        last = self.window.rfind("\n", self.position, position)
        if last < 0:
            return self.line, self.column + position - self.position
        return self.line + self.window.count("\n", self.position, position), position - last - 1

    def next_character(self) -> str:
        while True:
            gap = _BETWEEN.match(self.window, self.position)
            self.advance(gap.end() if gap else self.position)
            if self.position < len(self.window) or not self.extend():
                return self.window[self.position : self.position + 1]

    def look_ahead(self, size: int = _AHEAD) -> None:
        while len(self.window) - self.position < size and self.extend():
            pass

    def rest_of_line(self) -> str:
        """As much of its start as it takes to recognise it."""
        self.look_ahead()
        return self.window[self.position : self.position + _AHEAD].partition("\n")[0]

    def at_end(self) -> bool:
        return self.position == len(self.window) and not self.extend()

    def skip_line(self) -> None:
        while (end := self.window.find("\n", self.position)) < 0:
            self.advance(len(self.window))
            if not self.extend():
                return
        self.advance(end + 1)


def _read_object(text: _Text, limit: int) -> Found:
    """After a fault, the position is still at the start of the object."""
    while True:
        try:
            value, end = _DECODER.raw_decode(text.window, text.position)
        except json.JSONDecodeError as error:
            # These errors may only mean that the window ends too soon.
            if error.pos > len(error.doc) - _AHEAD or error.msg.startswith("Unterminated"):
                if len(text.window) - text.position > limit:
                    return _fault(text, f"it is over {limit} bytes long (ingest.max_body_bytes)")
                if text.extend():
                    continue
            return _syntax_fault(text, error)
        except RecursionError:
            return _fault(text, "the JSON is nested too deeply")
        except ValueError:
            return _fault(text, "the JSON holds a number with thousands of digits")
        start = text.line
        text.advance(end)
        return start, value


def _fault(text: _Text, reason: str) -> Found:
    return text.line, InvalidInputError(reason)


def _not_an_object(text: _Text) -> Found:
    return _fault(text, f"not a JSON object: {text.rest_of_line()[:40]!r}")


def _syntax_fault(text: _Text, error: json.JSONDecodeError) -> Found:
    line, column = text.place_of(error.pos)
    # The parser read on into what follows, so the fault is that this object never ended.
    left_it = line > text.line and (
        not _is_pretty(text) or (column <= text.column and error.doc.startswith("{", error.pos))
    )
    if left_it or error.pos >= len(error.doc):
        return _fault(text, "not valid JSON: the object is cut short")
    message = error.msg.removesuffix(" at").removesuffix(" starting")
    return line, InvalidInputError(f"not valid JSON: {message} at column {column + 1}")


def _is_pretty(text: _Text) -> bool:
    return _PRETTY.match(text.window, text.position) is not None


def _skip_item(text: _Text) -> bool:
    """Skip a bad item of an array, if its brackets close on its own line and the array goes on."""
    text.look_ahead(_LONGEST_SKIPPED)
    depth = 0
    for token in _TOKEN.finditer(text.window, text.position):
        mark = token[0]
        if mark == "\n":
            break
        if depth == 0 and (mark == "," or (mark == "]" and _ENDS.match(text.window, token.end()))):
            text.advance(max(token.start(), text.position + 1))
            return True
        if mark in "}]" and depth == 0:
            break
        depth += (mark in "{[") - (mark in "}]")
    return False


def _skip_object(text: _Text) -> None:
    """Skip this line and, in pretty-printed JSON, the rest of its object."""
    indent, pretty = text.column, _is_pretty(text)
    text.skip_line()
    while pretty and not text.at_end():
        line = text.rest_of_line()
        content = line.lstrip()
        is_outside = len(line) - len(content) <= indent
        if is_outside and content.startswith(("{", "]")):
            return
        if is_outside and content.startswith("}"):
            text.advance(text.position + line.index("}") + 1)
            return
        text.skip_line()
