"""How the pages write numbers, times and traced values."""

import json
import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from sidecar.store.review_queue import Count

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
# What a reason says after this is for whoever runs the app or the sidecar.
_REMEDY = re.compile(r"[:;] | \(?\[\w+[\].]| \(?\[\[")


def percent(share: float) -> str:
    """Never rounds a share to none or to all."""
    if 0 < share < 0.001:
        return "<0.1%"
    if 0.999 < share < 1:
        return ">99.9%"
    near_an_end = 0 < share < 0.0995 or 0.99 < share < 1
    return f"{share:.{1 if near_an_end else 0}%}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def count(counted: Count) -> str:
    """An estimate says that it is one, and keeps two digits."""
    if counted.exact:
        return f"{counted.value:,}"
    return f"about {float(f'{counted.value:.2g}'):,.0f}"


def moment(time: datetime) -> str:
    return f"{time.day} {time:%b %Y, %H:%M} UTC"


def ago(time: datetime, now: datetime) -> str:
    seconds = (now - time).total_seconds()
    if not -60 < seconds < 30 * 86400:
        return f"{time.day} {time:%b %Y}"
    spans = (plural(int(seconds // size), unit) for unit, size in _UNITS if seconds >= size)
    return next((f"{span} ago" for span in spans), "just now")


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def sentence(text: str) -> str:
    """A reason, as the API gives it, set as a sentence. A name such as `sta_s` keeps its case."""
    start = text[:1] if "_" in text.partition(" ")[0] else text[:1].upper()
    return f"{start}{text[1:].rstrip('.')}."


def cause(reason: str) -> str:
    """A reason without its remedy, which names settings."""
    return _REMEDY.split(reason, 1)[0]


def value(traced: Any, indent: int | None = None) -> str:
    return (
        traced if isinstance(traced, str) else json.dumps(traced, ensure_ascii=False, indent=indent)
    )


def cut(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length].rstrip() + "…"


FILTERS: dict[str, Callable[..., str]] = {
    "percent": percent,
    "plural": plural,
    "counted": count,
    "moment": moment,
    "ago": ago,
    "duration": duration,
    "sentence": sentence,
    "cause": cause,
    "value": value,
    "cut": cut,
}
