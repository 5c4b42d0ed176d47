"""The example app's two tools, and the flowers that it is asked about."""

from typing import Any, NamedTuple

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from sidecar.domain.chat import ToolCall, ToolDefinition

SPECIES = ("setosa", "versicolor", "virginica")
CLASSIFY = ToolDefinition(
    "classify_iris",
    "Predicts the species of an iris from its sepals, in cm.",
    {
        "type": "object",
        "properties": {"sepal_length": {"type": "number"}, "sepal_width": {"type": "number"}},
        "required": ["sepal_length", "sepal_width"],
    },
)
DESCRIBE = ToolDefinition(
    "typical_sepals",
    "Gives the average sepal size of a species, in cm.",
    {
        "type": "object",
        "properties": {"species": {"type": "string", "enum": list(SPECIES)}},
        "required": ["species"],
    },
)


class Flower(NamedTuple):
    sepal_length: float
    sepal_width: float
    species: str
    fold: int


class Garden:
    """Fisher's 150 irises. Sepals alone do not tell two of the species apart."""

    def __init__(self) -> None:
        measurements, classes = load_iris(return_X_y=True)
        self._sepals, self._classes = measurements[:, :2], classes
        self._classifiers = []
        folds = {}
        splits = StratifiedKFold(5, shuffle=True, random_state=0).split(self._sepals, classes)
        for fold, (training, held_out) in enumerate(splits):
            fitted = LogisticRegression().fit(self._sepals[training], classes[training])
            self._classifiers.append(fitted)
            folds.update(dict.fromkeys(held_out.tolist(), fold))
        self.flowers = [
            Flower(length, width, SPECIES[classes[index]], folds[index])
            for index, (length, width) in enumerate(self._sepals.tolist())
        ]

    def call(self, call: ToolCall, fold: int) -> dict[str, Any]:
        """Run a tool on the model's arguments, with the classifier that never saw `fold`."""
        tools = {CLASSIFY.name: self._classify, DESCRIBE.name: self._describe}
        if call.name not in tools:
            raise ValueError(f"there is no tool named {call.name}")
        try:
            return tools[call.name](call.arguments, fold)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(f"wrong arguments for {call.name}") from None

    def _classify(self, arguments: Any, fold: int) -> dict[str, Any]:
        sepals = [float(arguments["sepal_length"]), float(arguments["sepal_width"])]
        [odds] = self._classifiers[fold].predict_proba([sepals])
        return {
            "label": SPECIES[odds.argmax()],
            "probabilities": dict(zip(SPECIES, odds.round(2).tolist(), strict=True)),
        }

    def _describe(self, arguments: Any, _fold: int) -> dict[str, Any]:
        own = self._classes == SPECIES.index(arguments["species"])
        length, width = self._sepals[own].mean(axis=0).round(1).tolist()
        return {"sepal_length": length, "sepal_width": width}
