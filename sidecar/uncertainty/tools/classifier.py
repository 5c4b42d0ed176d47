"""Finds a classifier's predictions in a tool's result.

Numbers that sum to one are not enough: a key, a label or the tool's name must say what they are.
"""

from typing import Any

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.distribution import Prediction, sums_to
from sidecar.uncertainty.tools.values import (
    children,
    decoded,
    fields_of,
    first_key,
    number_of,
    numbers_of,
)
from sidecar.uncertainty.tools.vocabulary import Hint

_ITEM_KEYS = (*words.CONFIDENCE_KEYS, "logit", "logprob", "score")
# "Confidence 4" may be out of five or of ten; only a larger number is surely a percentage.
_LEAST_PERCENTAGE = 10
_MAX_LABEL = 200


def find_predictions(value: Any, hint: Hint, key: str = "", depth: int = 0) -> list[Prediction]:
    if isinstance(value, dict):
        found = _in_object(value, hint)
    elif isinstance(value, list):
        found = _in_list(value, hint)
    else:
        number = number_of(value) if hint == "stated" else None
        return [] if number is None else [Prediction([number])]
    if found or _is_matrix(value):
        return found
    for name, child in children(value, key, depth):
        inner = hint if isinstance(value, list) else words.key_hint(name, hint)
        found += find_predictions(child, inner, name, depth + 1)
    return found


def stated_label(value: Any) -> str | None:
    """The label that a result is, or that it holds under a usual key."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):
        fields = fields_of(value)
        value = fields.get(first_key(fields, (*words.LABEL_KEYS, *words.NAME_KEYS)) or "")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)[:_MAX_LABEL] if isinstance(value, str | int) else None


def _is_matrix(value: Any) -> bool:
    """One row of a table that happens to sum to one is not a prediction."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, list) and numbers_of(first) is not None


def _in_object(value: dict[str, Any], hint: Hint) -> list[Prediction]:
    fields = fields_of(value)
    return (
        _under_a_telling_key(fields, hint)
        or _with_runners_up(_label_with_confidence(fields, hint), fields)
        or _bare(value, hint)
    )


def _under_a_telling_key(fields: dict[str, Any], hint: Hint) -> list[Prediction]:
    """Probabilities come first: logits and scores beside them say the same thing again."""
    nested = [
        (key, inner)
        for key, item in fields.items()
        if isinstance(item, dict | list | str) and isinstance(inner := decoded(item), dict | list)
    ]
    for key, item in nested:
        if words.PROBABILITIES.fullmatch(key):
            return _named(find_predictions(item, "stated") or _unreadable(item), fields)
    for key, item in nested:
        if words.LOGITS.fullmatch(key) and (found := find_predictions(item, "stated")):
            scale = "logit" if "logit" in key else "logprob"
            if scale == "logit" or hint == "likely" or _has_labels(fields):
                return _named(
                    [Prediction(each.values, each.labels, scale) for each in found], fields
                )
    for key, item in nested:
        if words.SCORES.fullmatch(key) and (found := _scores(item, fields, hint)):
            return _named(found, fields)
    return []


def _scores(item: Any, fields: dict[str, Any], hint: Hint) -> list[Prediction]:
    """Scores are probabilities when labels go with them, and they are in a fitting range."""
    labelled = first_key(fields, words.LABEL_LISTS) or (
        isinstance(item, dict) and stated_label(fields) in item
    )
    if not labelled:
        return find_predictions(item, "likely" if _has_labels(fields) else hint)
    found = find_predictions(item, "stated")
    fitting = all(_are_probabilities(each.values) or sums_to(each.values, 100) for each in found)
    return found if fitting else []


def _has_labels(fields: dict[str, Any]) -> bool:
    return first_key(fields, (*words.LABEL_KEYS, *words.LABEL_LISTS)) is not None


def _unreadable(item: dict[str, Any] | list[Any]) -> list[Prediction]:
    """Probabilities that are NaN or missing make a tool unknown, not certain."""
    values = item.values() if isinstance(item, dict) else item
    return [] if any(isinstance(each, dict) for each in values) else [Prediction([])]


def _named(predictions: list[Prediction], fields: dict[str, Any]) -> list[Prediction]:
    """Name unnamed values after a parallel list of labels, or the top one after the label."""
    names = decoded(fields.get(first_key(fields, words.LABEL_LISTS) or ""))
    label = stated_label(fields)
    named = []
    for prediction in predictions:
        values, labels = prediction.values, prediction.labels
        if labels is None and isinstance(names, list) and len(names) == len(values):
            labels = [str(name)[:_MAX_LABEL] for name in names]
        elif labels is None and values and label and not label.isdigit():
            top = values.index(max(values))
            labels = [label if index == top else str(index) for index in range(len(values))]
        named.append(Prediction(values, labels, prediction.scale))
    return named


def _label_with_confidence(fields: dict[str, Any], hint: Hint) -> list[Prediction]:
    key = first_key(fields, words.CONFIDENCE_KEYS) or _own_probability_key(fields, hint)
    has_label = first_key(fields, words.LABEL_KEYS) is not None
    if key is None and "score" in fields and (has_label or hint in ("stated", "likely")):
        key = "score"
    number = number_of(fields[key]) if key else None
    # Beside an interval, a confidence is that interval's level.
    if key is None or number is None or first_key(fields, words.INTERVAL_KEYS):
        return []
    is_percentage = key != "score" and _LEAST_PERCENTAGE < number <= 100
    if not (0 <= number <= 1 or is_percentage):
        return []
    label = stated_label(fields)
    if label is None and key not in ("score", "probability", "prob", "proba"):
        others = (item for name, item in fields.items() if name != key)
        texts = (stated_label(item) for item in others if isinstance(item, str | bool))
        label = next(texts, None) if key in words.CONFIDENCE_KEYS else key.rpartition("_")[0]
    if label is None and not (
        hint in ("stated", "likely") or (len(fields) == 1 and key != "score")
    ):
        return []
    return [Prediction([number], None if label is None else [label[:_MAX_LABEL]])]


def _with_runners_up(found: list[Prediction], fields: dict[str, Any]) -> list[Prediction]:
    """A list beside the top label tells how the rest of the mass is shared out."""
    if not (found and found[0].labels):
        return found
    top = dict(zip(found[0].labels, found[0].values, strict=True))
    for item in fields.values():
        for listed in _in_list(item, "neutral") if isinstance(item, list) else ():
            shares = top | dict(zip(listed.labels or (), listed.values, strict=False))
            if listed.labels and sum(shares.values()) < 1.02:
                return [Prediction(list(shares.values()), list(shares))]
    return found


def _own_probability_key(fields: dict[str, Any], hint: Hint) -> str | None:
    """`fraud_probability` is a fraud model's output. `rain_probability` is one fact of many."""
    keys = [key for key in fields if key.endswith(("_probability", "_prob", "_proba"))]
    is_the_point = hint in ("stated", "likely") or len(fields) == 1 or _has_labels(fields)
    return keys[0] if len(keys) == 1 and is_the_point else None


def _bare(value: dict[str, Any], hint: Hint) -> list[Prediction]:
    """An object that is nothing but labels and their numbers."""
    values = numbers_of(value.values())
    if values is None:
        return []
    labels = [label[:_MAX_LABEL] for label in value]
    if hint != "stated":
        if len(values) < 2 or words.names_quantities(labels):
            return []
        if hint == "neutral" and words.names_classes(labels) and max(values) < 1:
            hint = "likely"
        if not _is_distribution(values, hint, least=3):
            return []
    return [Prediction(values, labels)]


def _in_list(items: list[Any], hint: Hint) -> list[Prediction]:
    if not items:
        return []
    if isinstance(items[0], dict):
        return _labelled_items(items, hint)
    if isinstance(items[0], list):
        return _pairs(items, hint) or _rows(items, hint)
    if _is_pair(items) and hint in ("stated", "likely"):
        return _label_with_confidence({"label": items[0], "score": items[1]}, hint)
    return _rows([items], hint)


def _labelled_items(items: list[Any], hint: Hint) -> list[Prediction]:
    """A list of label and score, as a Hugging Face pipeline gives."""
    head = fields_of(items[0])
    key = first_key(head, _ITEM_KEYS)
    label_key = first_key(head, (*words.LABEL_KEYS, *words.NAME_KEYS))
    if not (key and label_key and all(isinstance(item, dict) for item in items)):
        return []
    # Rows of a batch, each with a distribution of its own.
    if any(words.PROBABILITIES.fullmatch(name) and name != key for name in head):
        return []
    rows = [fields_of(item) for item in items]
    values = numbers_of(row.get(key) for row in rows)
    if values is None:
        return []
    labels = [str(row.get(label_key))[:_MAX_LABEL] for row in rows]
    if key in ("logit", "logprob"):
        return [Prediction(values, labels, key)]
    told = key != "score" or label_key in words.LABEL_KEYS or hint in ("stated", "likely")
    in_percent = sums_to(values, 100) or (key != "score" and _LEAST_PERCENTAGE < max(values) <= 100)
    fitting = _are_probabilities(values) or in_percent
    return [Prediction(values, labels)] if told and fitting else []


def _pairs(items: list[Any], hint: Hint) -> list[Prediction]:
    return _bare(dict(items), hint) if all(map(_is_pair, items)) else []


def _is_pair(item: Any) -> bool:
    return (
        isinstance(item, list)
        and len(item) == 2
        and isinstance(item[0], str)
        and number_of(item[0]) is None
        and number_of(item[1]) is not None
    )


def _rows(rows: list[Any], hint: Hint) -> list[Prediction]:
    """Rows of `predict_proba`. Every one must be a distribution, or none is."""
    predictions = []
    for row in rows:
        values = numbers_of(row) if isinstance(row, list) else None
        if values is None:
            return []
        # Unnamed numbers may be a forecast or an embedding, so they must make a whole.
        whole = len(values) > 1 and sums_to(values, 1)
        if hint != "stated" and not (whole and _is_distribution(values, hint, least=2)):
            return []
        predictions.append(Prediction(values))
    return predictions


def _is_distribution(values: list[float], hint: Hint, least: int) -> bool:
    if hint == "likely":
        top_few = _are_probabilities(values) and 0.5 <= sum(values) <= 1
        return top_few or sums_to(values, 1) or sums_to(values, 100)
    fractional = any(0 < value < 1 for value in values)
    return hint == "neutral" and len(values) >= least and fractional and sums_to(values, 1)


def _are_probabilities(values: Any) -> bool:
    return bool(values) and min(values) >= 0 and max(values) <= 1
