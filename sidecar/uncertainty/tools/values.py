"""Finds numbers and nested values in a tool's result."""

import math
import re
from collections.abc import Callable, Container, Iterable
from functools import lru_cache
from itertools import repeat
from typing import Any, TypeVar

from sidecar.parsing.literals import parse_value
from sidecar.uncertainty.tools.languages import in_english

T = TypeVar("T")

_CONTAINERS = (dict, list)
_NESTING = (dict, list, str)
# These bound the work on a large result that holds no distribution, such as a table.
MAX_DEPTH = 8
_KEYS_PROBED = 50
ITEMS_PROBED = 5
_HUGE = 1e150
_LONGEST_PRINTED = 10_000

_NUMERAL = re.compile(
    r"\s*([+-]?(?:\d+\.?\d*|\.\d+|0,\d+|\d+,\d\d?(?= ?%))(?:[eE][+-]?\d+)?)\s*(%?)\s*"
)
_WORD_BREAK = re.compile(r"(?<=[a-z\d])(?=[A-Z])|[\W_]+")
_STEP = re.compile(r"[^.\[\]]+")
# NumPy prints an array with no commas.
_PRINTED_ARRAY = re.compile(r"\[[\[\s]*[\d.e+-]+ [\d.e+\s\[\]-]*\]")
_ROW = re.compile(r"\[([^\[\]]*)\]")
ENCODED = re.compile(r"\s*(?:[\[{(]|```|[\w.]+[(=])")
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
# A pydantic model prints as `label='cat' confidence=0.7`.
_PRINTED_MODEL = re.compile(r"\w+=\S")
_BETWEEN_FIELDS = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|(?<!,) (?=\w+=)""")


def number_of(value: Any) -> float | None:
    """A finite number, also from text. "60%" and "0,6" are 0.6."""
    if type(value) is float or type(value) is int:
        return float(value) if -_HUGE < value < _HUGE else None
    if isinstance(value, str) and len(value) < 40 and (numeral := _NUMERAL.fullmatch(value)):
        number = float(numeral[1].replace(",", ".")) / (100 if numeral[2] else 1)
        return number if math.fabs(number) < _HUGE else None
    return None


def numbers_of(values: Iterable[Any]) -> list[float] | None:
    """None unless there are values, and all are numbers."""
    numbers = []
    for value in values:
        number = number_of(value)
        if number is None:
            return None
        numbers.append(number)
    return numbers or None


@lru_cache(maxsize=4096)
def snake(name: str) -> str:
    """`classProbabilities` and `Class probabilities` are `class_probabilities`."""
    return "_".join(filter(None, _WORD_BREAK.split(name[:100]))).lower()


@lru_cache(maxsize=4096)
def key_of(name: str) -> str:
    """The name of a field or a tool, as the readers know it: in snake case, and in English."""
    return in_english(snake(name))


def fields_of(value: dict[str, Any]) -> dict[str, Any]:
    return {key_of(key[:100]): item for key, item in value.items()}


def first_key(fields: Container[str], keys: Iterable[str]) -> str | None:
    for key in keys:
        if key in fields:
            return key
    return None


def decoded(value: Any) -> Any:
    """The value inside a JSON string, a Python repr, a printed array or MCP text blocks."""
    if isinstance(value, str) and not ENCODED.match(value):
        return value
    if isinstance(value, str) and _PRINTED_ARRAY.fullmatch(value):
        rows = [row.split() for row in _ROW.findall(value)]
        if all(numbers_of(row) for row in rows):
            return [numbers_of(row) for row in rows]
    if isinstance(value, str) and len(value) <= _LONGEST_PRINTED and (inner := _unprinted(value)):
        return parsed if isinstance(parsed := parse_value(inner), _CONTAINERS) else value
    return parse_value(value)


def _unprinted(text: str) -> str | None:
    """A fenced block or a printed model, in a form that can be parsed."""
    if _PRINTED_MODEL.match(text):
        return f"Model({_BETWEEN_FIELDS.sub(lambda found: found[1] or ', ', text)})"
    fenced = _FENCED.fullmatch(text)
    return fenced and fenced[1]


def search_inside(value: Any, key: str, depth: int, find: Callable[[Any, str], list[T]]) -> list[T]:
    """All that `find` finds in the objects and lists directly inside a value, given their keys.

    A list's items keep the list's key. They are alike, so a few barren ones speak for the rest.
    """
    found: list[T] = []
    if depth >= MAX_DEPTH or not isinstance(value, _CONTAINERS):
        return found
    items = value.items() if isinstance(value, dict) else zip(repeat(key), value)
    patience = _KEYS_PROBED if isinstance(value, dict) else ITEMS_PROBED
    for name, item in items:
        if isinstance(item, _NESTING) and isinstance(inner := decoded(item), _CONTAINERS):
            found += find(inner, key_of(name[:100]))
            patience -= 1
            if patience <= 0 and not found:
                break
    return found


def at_path(value: Any, path: str) -> Any:
    """Follow `a.b`, `a.0`, `a[0]` or `a.*.b`. None when there is nothing there."""
    return _follow(value, _STEP.findall(path.removeprefix("$")))


def _follow(value: Any, steps: list[str]) -> Any:
    value = decoded(value)
    if not steps:
        return value
    step, *rest = steps
    if step == "*" and isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [_follow(item, rest) for item in items]
    if isinstance(value, dict):
        return _follow(value.get(step), rest)
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step):
        return _follow(value[int(step)], rest) if -len(value) <= int(step) < len(value) else None
    return None
