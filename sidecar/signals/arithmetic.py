"""Whether an amount is a simple sum, difference, product or share of known ones."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

MAX_OPERANDS = 40

_MAX_ROWS = 200
_MULTIPLES = (2, 3, 4, 5, 7, 12, 24, 60)  # Small counts, and the units of time.


def follows_from(amount: float, margin: float, operands: Sequence[float], counts: bool) -> bool:
    """`operands` are in the order in which they were written. `counts` allows shares too."""
    operands = [each for each in operands[-MAX_OPERANDS:] if 0 < each < 1e15]
    margin += 1e-9
    distinct = set(operands)
    cents = {round(each * 100) for each in distinct}
    for first in distinct:
        if abs(first - amount) <= margin:
            return True
        if any(round(each * 100) in cents for each in (abs(amount - first), amount + first)):
            return True
        factor = round(amount / first * 100)
        if factor in cents and abs(first * factor / 100 - amount) <= margin:
            return True
        if counts and any(abs(first * n - amount) <= margin for n in _MULTIPLES):
            return True
    for first in distinct if counts else ():
        for second in distinct:
            if any(abs(each - amount) <= margin for each in _shares(first, second)):
                return True
    return any(
        abs(total - amount) <= margin
        for start in range(len(operands))
        for total in accumulate(operands[start : start + 12])
    )


def _shares(first: float, second: float) -> tuple[float, ...]:
    if second >= 100 or first == second:
        return (first / second * 100,) if first < second else ()
    part = first * second / 100
    return part, first - part, first + part, first / second


def totals_in(value: Any, depth: int = 0) -> Iterator[float]:
    """The length of each list in a result, and the total of each of its numeric columns."""
    if depth > 3 or not isinstance(value, dict | list):
        return
    items = list(value.values()) if isinstance(value, dict) else value
    yield len(items)
    items = items[:_MAX_ROWS]
    columns: dict[str, float] = {}
    for item in items:
        for key, cell in item.items() if isinstance(item, dict) else (("", item),):
            if type(cell) in (int, float) and abs(cell) < 1e15:
                columns[key] = columns.get(key, 0) + cell
        yield from totals_in(item, depth + 1)
    for total in columns.values():
        yield from (abs(total), abs(total) / len(items))
