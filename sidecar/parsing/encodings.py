"""Decodes text in the encodings that editors, shells and spreadsheets write."""

import codecs
import io

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WINDOWS_FALLBACK = "sidecar.cp1252"


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by a byte-order mark, or by the zeros between ASCII characters."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[0:8:2], head[1:8:2]
    if odd and all(even) and not any(odd):
        return "utf-16-le"
    return "utf-16-be" if odd and all(odd) and not any(even) else None


def text_decoder(head: bytes) -> io.IncrementalNewlineDecoder:
    """A decoder for the file that starts so. Every kind of line end becomes a line feed."""
    if encoding := wide_encoding(head):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
    else:
        decoder = codecs.getincrementaldecoder("utf-8-sig")(_WINDOWS_FALLBACK)
    return io.IncrementalNewlineDecoder(decoder, translate=True)


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    """Bytes that are not UTF-8 were most likely saved as "ANSI"."""
    if not isinstance(error, UnicodeDecodeError):
        raise error
    return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _as_windows_1252)
