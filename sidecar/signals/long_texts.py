"""Reads a long text once for a whole batch, whose runs mostly share their instructions."""

from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_LONG = 1000
_MOST_TEXTS = 32

_clearers: list[Callable[[], None]] = []


def read_once(read: Callable[[str], T]) -> Callable[[str], T]:
    """For a pure function of a text. Callers must not change what it gives."""
    cached = lru_cache(_MOST_TEXTS)(read)
    _clearers.append(cached.cache_clear)
    return lambda text: cached(text) if len(text) >= _LONG else read(text)


def forget_texts() -> None:
    """After each batch, so that no erased or expired text stays in memory."""
    for clear in _clearers:
        clear()
