"""Finds a classifier's predictions in a tool's result, however deep they lie.

Numbers that sum to one are not enough: a key, a label or the tool's name must say what they are.
"""

from typing import Any

from msgspec.structs import replace

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.distribution import Prediction, sums_to
from sidecar.uncertainty.tools.shapes import (
    MOST_MASS,
    are_probabilities,
    label_map,
    label_with_confidence,
    listed,
    spread_over_keys,
    stated_label,
)
from sidecar.uncertainty.tools.values import (
    decoded,
    fields_of,
    first_key,
    number_of,
    numbers_of,
    search_inside,
)
from sidecar.uncertainty.tools.vocabulary import Hint


def find_predictions(
    value: Any, hint: Hint, key: str = "", depth: int = 0, on_trial: bool = False
) -> list[Prediction]:
    """What lies under "scores" or "logits" is read `on_trial`, and again if that finds nothing.

    Trials do not nest, or the work would double with each level.
    """
    if isinstance(value, dict):
        found = _in_object(value, hint, on_trial)
    elif isinstance(value, list):
        found = listed(value, hint)
    else:
        number = number_of(value) if hint == "stated" else None
        return [] if number is None else [Prediction([number])]
    if found or _is_matrix(value):
        return found

    def find(child: Any, name: str) -> list[Prediction]:
        if hint not in words.CLASSIFYING and words.is_about_weather(name):
            return []
        inner = hint if isinstance(value, list) else words.key_hint(name, hint)
        if hint == "likely" and inner == "unlikely" and (ranking := _ranking(child, name)):
            return ranking
        return find_predictions(child, inner, name, depth + 1, on_trial)

    found = search_inside(value, key, depth, find)
    return _without_echoes(found) if isinstance(value, dict) and len(found) > 1 else found


def _ranking(value: Any, key: str) -> list[Prediction]:
    """A classifier may name its list of classes after its subject: `languages`, `conditions`."""
    is_table = isinstance(value, list) and value and isinstance(value[0], dict)
    found = listed(value, "likely") if is_table and words.tool_hint(key) != "unlikely" else []
    return [each for each in found if sum(each.values) < MOST_MASS]


def _is_matrix(value: Any) -> bool:
    """One row of a table that happens to sum to one is not a prediction."""
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, list) and numbers_of(first) is not None


def _without_echoes(found: list[Prediction]) -> list[Prediction]:
    """A top label beside the full ranking is one prediction, said twice."""
    ranked = {pair for each in found if len(each.values) > 1 for pair in _shares(each).items()}
    return [
        each for each in found if len(each.values) > 1 or ranked.isdisjoint(_shares(each).items())
    ]


def _shares(prediction: Prediction) -> dict[str, float]:
    return dict(zip(prediction.labels or (), prediction.values, strict=False))


def _in_object(value: dict[str, Any], hint: Hint, on_trial: bool) -> list[Prediction]:
    # Classes may be called anything, "score" and "label" too.
    if hint == "stated" and (found := label_map(value, hint)) and sums_to(found[0].values, 1):
        return found
    fields = words.unqualified(fields_of(value))
    nested = {
        key: inner
        for key, item in fields.items()
        if isinstance(item, dict | list | str) and isinstance(inner := decoded(item), dict | list)
    }
    return (
        _under_a_telling_key(nested, fields, hint, on_trial)
        or spread_over_keys(value, fields)
        or _around_the_label(nested, fields, label_with_confidence(fields, hint))
        or label_map(value, hint)
    )


def _under_a_telling_key(
    nested: dict[str, Any], fields: dict[str, Any], hint: Hint, on_trial: bool
) -> list[Prediction]:
    """Probabilities come first: logits and scores beside them say the same thing again."""
    for key, item in nested.items():
        if words.PROBABILITIES.fullmatch(key):
            # Probabilities that are NaN or missing make a tool unknown, not certain.
            found = find_predictions(item, "stated", on_trial=on_trial)
            return _named(found or [Prediction([])], fields)
    if on_trial:
        return []
    for key, item in nested.items():
        if words.LOGITS.fullmatch(key) and (found := _try(item, "stated")):
            scale = "logit" if "logit" in key else "logprob"
            if scale == "logit" or hint == "likely" or words.has_labels(fields):
                scaled = [Prediction(each.values, each.labels, scale) for each in found]
                return _named(scaled, fields)
    for key, item in nested.items():
        if words.SCORES.fullmatch(key) and (found := _scores(item, fields, hint)):
            return _named(found, fields)
    return []


def _try(item: Any, hint: Hint) -> list[Prediction]:
    return find_predictions(item, hint, on_trial=True)


def _scores(item: Any, fields: dict[str, Any], hint: Hint) -> list[Prediction]:
    """Scores are probabilities when labels go with them, and they are in a fitting range."""
    labelled = first_key(fields, words.LABEL_LISTS) or (
        isinstance(item, dict) and stated_label(fields) in item
    )
    if not labelled:
        if hint != "neutral" or words.has_labels(fields):
            return _try(item, "likely" if words.has_labels(fields) else hint)
        found = _try(item, "likely")
        return [each for each in found if sums_to(each.values, 1) and max(each.values) < 1]
    found = _try(item, "stated")
    fitting = all(
        are_probabilities(each.values) or (hint != "unlikely" and sums_to(each.values, 100))
        for each in found
    )
    if fitting:
        return found
    return [Prediction([])] if hint == "likely" else []


def _named(predictions: list[Prediction], fields: dict[str, Any]) -> list[Prediction]:
    """Name unnamed values after a parallel list of labels, or the top one after the label."""
    if all(prediction.labels for prediction in predictions):
        return predictions
    names = decoded(fields.get(first_key(fields, (*words.LABEL_LISTS, "names")) or ""))
    label = stated_label(fields)
    named = []
    for prediction in predictions:
        values, labels = prediction.values, prediction.labels
        if labels is None and isinstance(names, list) and len(names) == len(values):
            labels = [str(name) for name in names]
        elif labels is None and values and label and not label.isdigit():
            top = values.index(max(values))
            labels = [label if index == top else str(index) for index in range(len(values))]
        named.append(replace(prediction, labels=labels))
    return named


def _around_the_label(
    nested: dict[str, Any], fields: dict[str, Any], top: list[Prediction]
) -> list[Prediction]:
    """Under any key, a ranking that holds the stated label, or its runners-up."""
    known = _shares(top[0]) if top else {}
    label = (stated_label(fields) or next(iter(known), None)) if nested else None
    for item in nested.values() if label else ():
        ranking = label_map(item, "likely") if isinstance(item, dict) else listed(item, "likely")
        shares = _shares(ranking[0]) if len(ranking) == 1 else {}
        completes_the_top = known and isinstance(item, list)
        if shares and (label in shares or completes_the_top):
            shares = known | shares
            if sum(shares.values()) < MOST_MASS:
                return [Prediction(list(shares.values()), list(shares))]
    return top
