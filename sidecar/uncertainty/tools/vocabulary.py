"""The key and tool names that tell a distribution from numbers that only look like one."""

import re
from collections.abc import Container
from functools import lru_cache
from typing import Any, Literal

from sidecar.uncertainty.tools.languages import CLASS_NAMES
from sidecar.uncertainty.tools.values import first_key, key_of, number_of

# How much a name suggests that numbers under it are the probabilities of classes.
Hint = Literal["stated", "likely", "neutral", "unlikely"]
CLASSIFYING = ("stated", "likely")

LABEL_KEYS = (
    *("label", "predicted_label", "top_label", "class", "predicted_class", "class_name"),
    *(
        "prediction",
        "predicted",
        "diagnosis",
        "intent",
        "sentiment",
        "entity_group",
        "token_str",
        "answer",
    ),
)
# Unlike `label` and `class`, these say that a model chose the value.
PREDICTION_KEYS = tuple(key for key in LABEL_KEYS if key not in ("label", "class", "class_name"))
# What a classifier gives with its label and score: its input, a place in that, and its own name.
BESIDE_A_PREDICTION = frozenset(
    """label class class_name class_id label_id index score p text input sequence word start end
    box bbox mask model model_version latency_ms
    """.split()  # noqa: SIM905
)
# These also name the rows of ordinary tables, so a bare `score` beside one proves nothing.
NAME_KEYS = ("category", "name", "display_name", "tag_name", "tag", "language", "species", "result")
LABEL_LISTS = (
    *("labels", "classes", "class_names", "class_labels", "target_names", "candidate_labels"),
    *("categories", "display_names", "intents"),
)
_LABELS_OR_LISTS = (*LABEL_KEYS, *LABEL_LISTS)
CONFIDENCE_KEYS = (
    *("probability", "prob", "proba", "confidence", "confidence_score", "conf", "certainty"),
    *("confidence_percent", "confidence_pct", "confidence_level", "likelihood"),
)
INTERVAL_KEYS = (
    *("interval", "prediction_interval", "confidence_interval", "credible_interval", "ci"),
    *("lower", "low", "lower_bound", "ci_lower", "ci_low", "yhat_lower", "margin_of_error"),
)

_PREFIX = (
    r"(?:(?:class|label|intent|pred|predict|predicted|prediction|y|top|top_k|all|raw|output)_)?"
)
PROBABILITIES = re.compile(
    _PREFIX + r"(?:probabilit(?:y|ies)|probs?|probas?|confidences|softmax|posteriors?"
    r"|probability_distribution|confidence_scores|category_scores)(?:_pct|_percent|_(?:by|per)_(?:class|label))?"
)
LOGITS = re.compile(_PREFIX + r"(?:logits?|log_?prob(?:s|as?|abilities))")
SCORES = re.compile(_PREFIX + r"(?:scores?|distribution|confidence|likelihoods)")
_WRAPPERS = re.compile(
    r"|results?|outputs?|data|response|value|body|content|payload|json|artifact|ndarray"
    r"|top_?(?:\d+|k|n)"
)
_CLASSIFIER = re.compile(
    r"classif|predict|proba(?!t)|sentiment|(?<!payment_)intent|detect|categori[sz]|diagnos"
    r"|recogni[sz]|identif|moderat|emotion|triage|infer|zero_shot|fraud|churn|spam|toxic"
    r"|(?:^|_)(?<!list_)(?:nli|clf|model|router?|labels?|classes|cats|probs)(?:_|$)"
)
_GETTER = re.compile(
    r"^(?:get|fetch|list|read|load|look_?up|query|select|calc|calculate|compute|convert)(?:_|$)"
    r"|(?:^|_)(?:look_?up|sql|db|database)(?:_|$)"
)
_PARTS_OF_A_WHOLE = re.compile(
    r"weight|allocat|portfolio|share|(?:^|_)(?:mix|split|ratios?|rates?)(?:_|$)|breakdown"
    r"|composition|budget|weather|usage|holding|recipe|traffic|config|setting|param|importance"
    r"|normali[sz]e|stats|embed|colou?r|exchange|currenc|nutri"
    r"|(?:^|_)(?:polls?|surveys?|votes?|odds)(?:_|$)"
)
# The chance of rain is a fact that the tool reports, and no doubt about its result.
_WEATHER = re.compile(r"weather|precip|(?:^|_)(?:rain|snow|storm|thunder)(?:_|$)")
_QUANTITIES = frozenset(
    """temperature temp humidity pressure wind speed precipitation lat lon lng latitude longitude
    x y z width height depth length weight price cost amount total tax fee discount rate ratio share
    cpu memory disk load usage used free idle min max mean median std variance p50 p95 p99
    lower upper alpha beta gamma precision recall f1 accuracy auc loss score threshold value values
    count duration latency stocks bonds cash opacity r g confidence probability
    """.split()  # noqa: SIM905
)
_CLASSES = re.compile(
    r"yes|no|true|false|positive|negative|neutral|pos|neg|spam|ham|benign|malignant|fraud|legit"
    r"|entailment|contradiction|(?:label|class)?_?\d|(?:not|non|no)_.+|" + CLASS_NAMES
)


@lru_cache(maxsize=1024)
def tool_hint(tool: str) -> Hint:
    name = key_of(tool)
    if _PARTS_OF_A_WHOLE.search(name) and "classif" not in name:
        return "unlikely"
    if _CLASSIFIER.search(name):
        return "likely"
    return "unlikely" if _GETTER.search(name) else "neutral"


def only_looks_up(tool: str) -> bool:
    """`get_mood` may run a classifier, as `get_portfolio` does not."""
    return tool_hint(tool) == "unlikely" and not _PARTS_OF_A_WHOLE.search(key_of(tool))


@lru_cache(maxsize=1024)
def is_about_weather(name: str) -> bool:
    key = key_of(name)
    return _WEATHER.search(key) is not None and _CLASSIFIER.search(key) is None


@lru_cache(maxsize=4096)
def key_hint(key: str, outer: Hint) -> Hint:
    """The hint for a value, from its key and the hint for what holds it."""
    if PROBABILITIES.fullmatch(key) or LOGITS.fullmatch(key):
        return "stated"
    if _WRAPPERS.fullmatch(key) or SCORES.fullmatch(key):
        return outer
    return "likely" if outer == "stated" or tool_hint(key) == "likely" else "unlikely"


def unqualified(fields: dict[str, Any]) -> dict[str, Any]:
    """`predicted_topic` is a label, and `topic_confidence`, if it is the only one, a confidence."""
    labels = [key for key in fields if key.startswith("predicted_") and type(fields[key]) is str]
    # `consumer_confidence: 98.2` is an index, and no percentage.
    confidences = [key for key in fields if key.endswith("_confidence") and _is_share(fields[key])]
    if len(labels) == 1 and not has_labels(fields):
        fields = fields | {"predicted_label": fields[labels[0]]}
    if len(confidences) == 1 and not first_key(fields, CONFIDENCE_KEYS):
        fields = fields | {"confidence": fields[confidences[0]]}
    return fields


def _is_share(value: Any) -> bool:
    number = number_of(value)
    return number is not None and 0 <= number <= 1


def has_labels(fields: Container[str]) -> bool:
    return first_key(fields, _LABELS_OR_LISTS) is not None


def names_quantities(keys: list[str]) -> bool:
    """Whether most keys name measurements. One class called `price` proves nothing."""
    quantities = sum(not _QUANTITIES.isdisjoint(key_of(key).split("_")) for key in keys)
    return 2 * quantities >= len(keys)


def names_classes(keys: list[str]) -> bool:
    return any(_CLASSES.fullmatch(key_of(key)) for key in keys)
