"""The flat shapes in which classifiers write one prediction."""

import re
from collections.abc import Sequence
from typing import Any

from sidecar.uncertainty.tools import vocabulary as words
from sidecar.uncertainty.tools.distribution import Prediction, sums_to
from sidecar.uncertainty.tools.values import fields_of, first_key, number_of, numbers_of
from sidecar.uncertainty.tools.vocabulary import CLASSIFYING, Hint

_ANY_LABEL_KEYS = (*words.LABEL_KEYS, *words.NAME_KEYS)
_ITEM_KEYS = (*words.CONFIDENCE_KEYS, "logit", "logprob", "score")
_VAGUE_KEYS = ("score", "p", "value")
_CLASS_KEY = re.compile(r"(?:probability|proba?)_(?:of_)?(.+)|(.+)_(?:probability|proba?)")
# "Confidence 4" may be out of five or of ten; only a larger number is surely a percentage.
_LEAST_PERCENTAGE = 10
MOST_MASS = 1.02
_CONFIDENCE_IN_TEXT = re.compile(
    r"\b(?:confidence|probability)(?: score)?(?: of| is)?[ :=]{1,3}(\d*\.?\d{1,20} ?%?)", re.I
)


def stated_label(value: Any) -> str | None:
    """The label that a result is, or that it holds under a usual key."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):
        fields = fields_of(value)
        value = fields.get(first_key(fields, _ANY_LABEL_KEYS) or "")
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int) else None


def are_probabilities(values: Sequence[float]) -> bool:
    return bool(values) and min(values) >= 0 and max(values) <= 1


def label_map(value: dict[str, Any], hint: Hint) -> list[Prediction]:
    """`{"cat": 0.7, "dog": 0.3}`: nothing but labels and their numbers."""
    values = numbers_of(map(_bare, value.values()))
    if values is None:
        return []
    labels = list(value)
    if hint != "stated":
        if len(values) < 2 or hint == "unlikely" or words.names_quantities(labels):
            return []
        if hint == "neutral" and words.names_classes(labels) and max(values) < 1:
            hint = "likely"
        if not _is_distribution(values, hint, least=3):
            return []
    return [Prediction(values, labels)]


def spread_over_keys(value: dict[str, Any], fields: dict[str, Any]) -> list[Prediction]:
    """`{"prob_cat": 0.7, "prob_dog": 0.3}`, or `{"label": "cat", "cat": 0.7, "dog": 0.3}`."""
    shares = _class_probabilities(fields)
    if len(shares) < 2:
        label = value.get(first_key(value, _ANY_LABEL_KEYS) or "")
        if not (isinstance(label, str) and label in value):
            return []
        shares = {key: item for key, item in value.items() if isinstance(item, float)}
    values = numbers_of(shares.values())
    return [Prediction(values, list(shares))] if values and sums_to(values, 1) else []


def label_with_confidence(fields: dict[str, Any], hint: Hint) -> list[Prediction]:
    """`{"label": "cat", "confidence": 0.7}`: the rest of the mass is one more outcome."""
    key = first_key(fields, words.CONFIDENCE_KEYS)
    is_the_point = hint in CLASSIFYING or words.has_labels(fields)
    # `fraud_probability` is a fraud model's output. `rain_probability` is one fact of many.
    if key is None and (is_the_point or len(fields) == 1):
        shares = _class_probabilities(fields)
        if len(shares) == 1 and (values := numbers_of(shares.values())) and _fit(values):
            return [Prediction(values, [stated_label(fields) or next(iter(shares))])]
    if key is None and is_the_point and _has_a_model_s_score(fields, hint):
        key = first_key(fields, ("score", "p"))
    # Beside an interval, a confidence is that interval's level.
    if key is None or first_key(fields, words.INTERVAL_KEYS):
        return []
    if fields[key] is None and hint in CLASSIFYING:
        return [Prediction([])]
    values = numbers_of([fields[key]])
    if not values or not (are_probabilities(values) if key in _VAGUE_KEYS else _fit(values)):
        return []
    # A model is confident. A mere probability may be one more fact about a deal or a day.
    is_confidence = key.startswith(("conf", "cert"))
    label = stated_label(fields) or (_first_text(fields, key) if is_confidence else None)
    is_alone = len(fields) == 1 or (label and len(fields) == 2 and hint != "unlikely")
    if is_the_point or is_alone or (is_confidence and label):
        return [
            Prediction(values, [label] if label else None, chosen=is_confidence and bool(label))
        ]
    return []


def _has_a_model_s_score(fields: dict[str, Any], hint: Hint) -> bool:
    """A ticket or a lead has a `label` and a `score` too, among its other fields."""
    if hint in CLASSIFYING or first_key(fields, words.PREDICTION_KEYS):
        return True
    if words.names_classes([stated_label(fields) or ""]) and words.has_labels(fields):
        return True
    return hint == "neutral" and fields.keys() <= words.BESIDE_A_PREDICTION


def listed(items: list[Any], hint: Hint) -> list[Prediction]:
    """A list of objects with a label and a score, of pairs, of rows, or of numbers."""
    if not items:
        return []
    if isinstance(items[0], dict):
        return _labelled_items(items, hint)
    if isinstance(items[0], list):
        # Keras puts an id before each pair.
        pairs = [item[1:] if _has_leading_id(item) else item for item in items]
        return label_map(dict(pairs), hint) if all(map(is_pair, pairs)) else _rows(items, hint)
    if is_pair(items) and hint in CLASSIFYING:
        return label_with_confidence({"label": items[0], "score": items[1]}, hint)
    return _rows([items], hint)


def confidence_in_text(text: str, labels: Sequence[str] = ()) -> list[Prediction]:
    """A classifier's "spam (confidence: 0.8)"."""
    values = numbers_of(_CONFIDENCE_IN_TEXT.findall(text))
    if not (values and len(values) == 1 and _fit(values)):
        return []
    named = [label for label in labels if re.search(rf"(?<!\w){re.escape(label)}(?!\w)", text)]
    return [Prediction(values, [max(named, key=len)] if named else None)]


def _bare(item: Any) -> Any:
    """The number in `{"score": 0.7}`."""
    if isinstance(item, dict) and len(item) == 1:
        return item.get(first_key(item, (*words.CONFIDENCE_KEYS, "score")) or "")
    return item


def _has_leading_id(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 3 and isinstance(item[0], str)


def _class_probabilities(fields: dict[str, Any]) -> dict[str, Any]:
    keys = [_CLASS_KEY.fullmatch(key) for key in fields if "prob" in key]
    return {key[1] or key[2]: fields[key[0]] for key in keys if key}


def _first_text(fields: dict[str, Any], but: str) -> str | None:
    others = (item for key, item in fields.items() if key != but)
    return next((stated_label(item) for item in others if isinstance(item, str | bool)), None)


def _fit(values: Sequence[float]) -> bool:
    return are_probabilities(values) or (
        min(values) >= 0 and _LEAST_PERCENTAGE < max(values) <= 100
    )


def _labelled_items(items: list[Any], hint: Hint) -> list[Prediction]:
    """A list of label and score, as a Hugging Face pipeline gives."""
    head = fields_of(items[0])
    key = first_key(head, _ITEM_KEYS + _VAGUE_KEYS if hint == "stated" else _ITEM_KEYS)
    if key is None or not all(isinstance(item, dict) for item in items):
        return []
    label_key = first_key(head, _ANY_LABEL_KEYS)
    if label_key is None and len(head) == 2 and (key != "score" or hint in CLASSIFYING):
        label_key = next((name for name in head if name != key and _names_a_class(name)), None)
    # Rows of a batch each have a distribution of their own.
    has_own = any(words.PROBABILITIES.fullmatch(name) for name in head.keys() - {key})
    if label_key is None or has_own or isinstance(head.get("labels"), dict):
        return []
    rows = [fields_of(item) for item in items]
    values = numbers_of(row.get(key) for row in rows)
    if values is None:
        return []
    labels = [str(row.get(label_key)) for row in rows]
    if key in ("logit", "logprob"):
        return [Prediction(values, labels, key)]
    if key == "score" and not _has_a_model_s_score(head, hint):
        # Only scores that make a whole still show that the rows are classes.
        is_whole = len(values) > 1 and are_probabilities(values) and sums_to(values, 1)
        fitting = is_whole and label_key in words.LABEL_KEYS
    elif hint in CLASSIFYING or label_key in words.LABEL_KEYS:
        fitting = _fit(values) and (key != "score" or max(values) <= 1 or 50 <= sum(values) <= 101)
    elif key == "score" or not are_probabilities(values):
        fitting = False
    else:
        # Rows with more columns, such as deals, each have a probability of their own.
        exclusive = len(head) == 2 or sum(values) < MOST_MASS
        fitting = (hint == "neutral" and exclusive) or (len(values) > 2 and sums_to(values, 1))
    return [Prediction(values, labels)] if fitting else []


def _names_a_class(key: str) -> bool:
    return key not in ("id", "text", "content", "document")


def is_pair(item: Any) -> bool:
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
        top_few = are_probabilities(values) and 0.5 <= sum(values) <= 1
        return top_few or sums_to(values, 1) or sums_to(values, 100)
    fractional = any(0 < value < 1 for value in values)
    return hint == "neutral" and len(values) >= least and fractional and sums_to(values, 1)
