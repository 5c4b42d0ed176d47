"""A turn's tools and words as hashes, from which labels show what goes with errors in one app."""

import re
from array import array
from base64 import b64encode
from zlib import crc32

from sidecar.domain.turn import Turn

_WORD = re.compile(r"[^\W\d_]{2,30}")
_MAX_CHARACTERS = 4000


def terms_of(turn: Turn) -> list[int]:
    """Numbers below 65,536. A turn without its text has only those of its tools."""
    words = _WORD.findall((turn.answer or "")[:_MAX_CHARACTERS].casefold())
    return sorted({crc32(word.encode()) & 0xFFFF for word in words})


def packed_terms(turn: Turn) -> str | None:
    """For the `terms` column."""
    return b64encode(array("H", terms_of(turn))).decode() or None
