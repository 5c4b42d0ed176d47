"""Tells at a glance that a result holds no doubt. Most results are plain records."""

import re
from functools import lru_cache
from typing import Any

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.hits import TELLING_KEYS
from sidecar.uncertainty.tools.regression import ESTIMATES
from sidecar.uncertainty.tools.values import ENCODED, ITEMS_PROBED, MAX_DEPTH, key_of

_LONGEST_KEY = 100  # A longer one would be kept alive by the cache.
_TELLING_WORD = re.compile(r"prob|confidence|conf$|certainty|likelihood|score|logit")
_FRACTION_OR_ENCODED = re.compile(rf"\s*0?[.,]\d|[\s\d.,]*%|[\d.]+[eE]-|{ENCODED.pattern}")


def is_plain(value: Any, depth: int = 0) -> bool:
    """True when it has no fraction, no encoded value and no key that a reader looks for."""
    if type(value) is dict:
        if any(len(key) > _LONGEST_KEY or _is_telling(key) for key in value):
            return False
        items: Any = value.values()
    else:
        is_table = value and type(value[0]) is dict
        items = value[:ITEMS_PROBED] if is_table else value
    for item in items:
        kind = type(item)
        if kind is str:
            if _FRACTION_OR_ENCODED.match(item):
                return False
        elif kind is float:
            if 0 < item < 1:
                return False
        elif (kind is dict or kind is list) and depth <= MAX_DEPTH:  # noqa: SIM102
            if not is_plain(item, depth + 1):
                return False
    return True


@lru_cache(maxsize=16384)
def _is_telling(name: str) -> bool:
    key = key_of(name)
    return bool(
        key in TELLING_KEYS
        or key in ESTIMATES
        or _TELLING_WORD.search(key)
        or words.SCORES.fullmatch(key)
        or words.key_hint(key, "unlikely") != "unlikely"
    )
