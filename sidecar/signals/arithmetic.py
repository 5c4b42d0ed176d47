"""Whether an amount is a simple sum, difference, product or share of known ones."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, islice, pairwise, permutations
from typing import Any

Group = dict[Any, Any] | list[Any]

MAX_OPERANDS = 40

_MAX_DEPTH = 3
_MAX_ROWS = 200
_FEW_ROWS = 6
_MULTIPLES = (2, 3, 4, 5, 7, 12, 24, 60)  # Small counts, and the units of time.


def follows_from(amount: float, margin: float, operands: Sequence[float], freely: bool) -> bool:
    """`operands` are in the order of writing. `freely` allows small multiples and shares too."""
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
        if freely and any(abs(first * n - amount) <= margin for n in _MULTIPLES):
            return True
    for first in distinct if freely else ():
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


def is_sum_or_difference(amount: float, numbers: Collection[float]) -> bool:
    return any(
        amount in (first + second, first - second) for first, second in permutations(numbers, 2)
    )


def is_percentage(percent: float, margin: float, numbers: Collection[float]) -> bool:
    """One number as a share of another, or the change from one to another."""
    return any(
        abs(100 * part / whole - percent) <= margin + 1e-9
        for first, whole in permutations(numbers, 2)
        if whole
        for part in (first, abs(first - whole))
    )


def lengths_in(value: Any) -> Iterator[float]:
    return (len(group) for group in _groups(value))


def totals_in(value: Any) -> Iterator[float]:
    """The total and mean of each numeric column of a result."""
    for group in _groups(value):
        for column in _columns(group):
            yield abs(sum(column))
            # The fields of one object measure different things, so they have no mean.
            if isinstance(group, list) or len(column) > 2:
                yield abs(sum(column)) / len(column)


def percentages_in(value: Any) -> Iterator[float]:
    """Each row's share of a short column, and its change from the row before."""
    for group in _groups(value):
        for column in _columns(group) if 1 < len(group) <= _FEW_ROWS else ():
            if total := sum(column):
                yield from (100 * cell / total for cell in column)
            yield from (abs(100 * (b - a) / a) for a, b in pairwise(column) if a)


def _groups(value: Any, depth: int = 0) -> Iterator[Group]:
    if depth <= _MAX_DEPTH and isinstance(value, dict | list):
        yield value
        for item in _items(value):
            yield from _groups(item, depth + 1)


def _items(group: Group) -> Iterator[Any]:
    return islice(group.values() if isinstance(group, dict) else group, _MAX_ROWS)


def _columns(group: Group) -> Iterable[list[float]]:
    """A row is an object, a list of cells as SQL gives it, or a bare number."""
    columns: dict[Any, list[float]] = {}
    for row in _items(group):
        named = (
            row
            if isinstance(row, dict)
            else dict(enumerate(row))
            if isinstance(row, list)
            else {"": row}
        )
        for key, cell in named.items():
            if type(cell) in (int, float) and abs(cell) < 1e15:
                columns.setdefault(key, []).append(cell)
    return columns.values()
