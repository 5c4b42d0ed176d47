"""Decodes a whole file, as editors, shells and spreadsheets save it."""

import io
import json


def decode_file(data: bytes) -> str:
    """Unicode, or the Windows-1252 of Excel's CSV. Every kind of line end becomes a line feed."""
    from bs4 import UnicodeDammit  # Slow to import, and every command imports this module.

    text = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "cp1252"]).unicode_markup
    return io.StringIO(text, newline=None).read()
