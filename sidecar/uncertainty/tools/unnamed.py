"""Numbers that have the shape of a distribution, where no known word says whether they are one."""

from typing import Any

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.distribution import sums_to
from sidecar.uncertainty.tools.shapes import is_pair
from sidecar.uncertainty.tools.values import fields_of, key_of, numbers_of, search_inside


def may_be_a_distribution(value: Any, depth: int = 0) -> bool:
    """Such a result must not count as certain: it may be a classifier's, in any language."""
    if _has_the_shape(value):
        return True
    # One row of a table may sum to one by chance.
    if isinstance(value, list) and value and isinstance(value[0], list):
        return False

    def find(child: Any, key: str) -> list[bool]:
        is_other = words.tool_hint(key) == "unlikely" or words.names_quantities([key])
        return [True] if not is_other and may_be_a_distribution(child, depth + 1) else []

    return bool(search_inside(value, "", depth, find))


def are_shares_of_classes(value: Any) -> bool:
    """`{"positive": 0.6, "negative": 0.4}`, also in percent."""
    if not isinstance(value, dict) or any(
        type(item) not in (int, float) for item in value.values()
    ):
        return False
    values = numbers_of(value.values()) or []
    is_whole = len(values) > 1 and (sums_to(values, 1) or sums_to(values, 100))
    return is_whole and words.names_classes(list(value))


def is_in_percent(shares: Any) -> bool:
    return any(share > 1 for share in shares.values())


def _has_the_shape(value: Any) -> bool:
    if isinstance(value, list) and value and all(map(is_pair, value)):
        return _are_shares([share for _, share in value])
    if isinstance(value, list) and _are_shares(value):
        return True
    if isinstance(value, dict):
        if _is_fraction((fields := fields_of(value)).get("score")) and words.has_labels(fields):
            return True
        shares = {key: item for key, item in value.items() if _is_fraction(item)}
        if len(shares) == 1 and len(value) == 2:
            # A label and its confidence, in a script whose words are not known here.
            has_label = any(isinstance(item, str) for item in value.values())
            return has_label and not any(key_of(key).isascii() for key in shares)
        return _are_shares(list(shares.values())) and not words.names_quantities(list(shares))
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        rows = [fields_of(item) for item in value] if len(value[0]) == 2 else [{}]
        return any(
            _are_shares([row.get(key) for row in rows])
            for key in rows[0]
            if not words.names_quantities([key]) and words.tool_hint(key) != "unlikely"
        )
    return False


def _is_fraction(item: Any) -> bool:
    return isinstance(item, float) and 0 < item < 1


def _are_shares(items: list[Any]) -> bool:
    values = numbers_of(items) or []
    return len(values) > 1 and max(values) < 1 and sums_to(values, 1)
