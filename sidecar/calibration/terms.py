"""A turn's tools and words as hashes, from which labels show what goes with errors in one app."""

import re
import struct
from base64 import b64encode
from zlib import crc32

from sidecar.domain.turn import Turn

TERM_COUNT = 1 << 16

# Chinese, Japanese and Thai have no spaces, so two characters stand for a word there.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[^\W\d_{_UNSPACED}]{{2,30}}|[{_UNSPACED}]{{2}}")
_MAX_CHARACTERS = 2000  # Of the reply.
_MAX_CALLS = 100


def terms_of(turn: Turn) -> set[int]:
    """The reply's words, the tools that it called, and those that failed, recurred or came last."""
    words = " ".join(_WORD.findall((turn.answer or "")[:_MAX_CHARACTERS].casefold()))
    terms, called = set(words.encode().split()), set()
    uses = turn.tools[-_MAX_CALLS:]
    of_tools = {f"last {uses[-1].name}"} if uses else set()
    for use in uses:
        of_tools.add(f"again {use.name}" if use.name in called else f"called {use.name}")
        called.add(use.name)
        if use.error:
            of_tools.add(f"failed {use.name}")
    terms.update([term.encode(errors="replace") for term in of_tools])
    return {code % TERM_COUNT for code in map(crc32, terms)}


def packed_terms(turn: Turn) -> str | None:
    """For the `terms` column. Hashes can be guessed back, so they go when the text does."""
    if turn.text_removed:
        return None
    terms = sorted(terms_of(turn))
    return b64encode(struct.pack(f"<{len(terms)}H", *terms)).decode()
