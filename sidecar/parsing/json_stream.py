"""Splits JSON text into objects, whether one to a line, pretty-printed, joined or in arrays.

Only one object is in memory at a time, and a broken one costs only its own lines.
"""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from sidecar.domain.errors import InvalidInputError

CHUNK = 2**18
# Also comments, what `cat` leaves between files, the separator of JSON sequences, and DOS's end.
BETWEEN_OBJECTS = r"(?:[\s,\[\]\ufeff\u200b\x1a\x1e]|(?:#|//|```)[^\n]*)*+"

_GAP = re.compile(BETWEEN_OBJECTS)
_PRETTY = re.compile(r"\{[ \t]*\n\s*[^\s{]")
_UNDECODED = re.compile("[\udc80-\udcff]")  # What `surrogateescape` makes of a bad byte.
_AHEAD = 200
_decode = json.JSONDecoder().raw_decode

Found = tuple[int, dict[str, Any] | InvalidInputError]


def read_objects(file: IO[str], limit: int) -> Iterator[Found]:
    """Each object, or why there is none, with its line number."""
    window, open_arrays = _Window(file), 0
    while True:
        gap = window.skip_gap()
        open_arrays += gap.count("[") - gap.count("]")
        if window.position == len(window.text):
            break
        line, value = _read_object(window, limit)
        if isinstance(value, InvalidInputError):
            if open_arrays > 0 and gap.rstrip(" ").endswith((",", "[")):
                value = InvalidInputError(f"{value}; the rest of its line is skipped")
            open_arrays = 0  # Brackets may be among what is skipped.
            window.skip_object(indent=gap.rpartition("\n")[2])
        yield line, value
    if open_arrays > 0:
        yield window.line, InvalidInputError("an array is never closed: is the file cut short?")


class _Window:
    """The part of a file's text that is in memory, and the position reached in it."""

    def __init__(self, file: IO[str]) -> None:
        self._file = file
        self.text, self.position, self.line = "", 0, 1

    def extend(self) -> bool:
        """Drop what was read, and at least double the rest. False at the end of the file."""
        if more := self._file.read(max(CHUNK, len(self.text) - self.position)):
            self.text, self.position = self.text[self.position :] + more, 0
        return bool(more)

    def advance(self, position: int) -> str:
        passed, self.position = self.text[self.position : position], position
        self.line += passed.count("\n")
        return passed

    def skip_gap(self) -> str:
        while True:
            end = gap.end() if (gap := _GAP.match(self.text, self.position)) else self.position
            if end + _AHEAD < len(self.text) or not self.extend():
                return self.advance(end)

    def skip_object(self, indent: str) -> None:
        """Go to the end of this line or, in pretty-printed JSON, to the next object."""
        is_pretty = _PRETTY.match(self.text, self.position) and not indent.strip()
        mark = re.compile(rf"\n[ \t]{{0,{len(indent)}}}[{{\[]" if is_pretty else "\n")
        while not (found := mark.search(self.text, self.position)):
            self.advance(max(len(self.text) - _AHEAD, self.position))
            if not self.extend():
                break
        self.advance(found.start() if found else len(self.text))


def _read_object(window: _Window, limit: int) -> Found:
    """After a fault, the position is still at the start of the object."""
    line, start = window.line, window.text[window.position : window.position + 40]
    if not start.startswith("{"):
        return line, InvalidInputError(f"not a JSON object: {start.splitlines()[0]!r}")
    while True:
        try:
            value, end = _decode(window.text, window.position)
            if window.text.isascii() or not _UNDECODED.search(window.text, window.position, end):
                window.advance(end)
                return line, value
            reason = "it is not UTF-8: save the file as UTF-8"
        except json.JSONDecodeError as error:
            # These errors may only mean that the window ends too soon.
            may_go_on = error.pos > len(error.doc) - _AHEAD or error.msg.startswith("Unterminated")
            if may_go_on and len(window.text) - window.position > limit:
                reason = f"it is over {limit} bytes long (ingest.max_body_bytes)"
            elif may_go_on and window.extend():
                continue
            else:
                return _syntax_fault(window, error)
        except (RecursionError, ValueError):
            reason = "the JSON is nested too deeply, or holds a number with thousands of digits"
        return line, InvalidInputError(reason)


def _syntax_fault(window: _Window, error: json.JSONDecodeError) -> Found:
    read = error.doc[window.position : error.pos]
    # The parser read on into what follows, so the fault is that this object never ended.
    left_it = "\n" in read and not _PRETTY.match(error.doc, window.position)
    if left_it or error.pos >= len(error.doc):
        return window.line, InvalidInputError("not valid JSON: the object is cut short")
    message = error.msg.removesuffix(" at").removesuffix(" starting")
    column = len(read) - read.rfind("\n")
    reason = f"not valid JSON: {message} at column {column}"
    return window.line + read.count("\n"), InvalidInputError(reason)
