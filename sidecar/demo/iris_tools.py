"""The example app's two tools, and the flowers that it is asked about."""

from typing import Any, NamedTuple

from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from sidecar.demo.classifier import OutOfFold, numeric_tool
from sidecar.domain.chat import ToolCall, ToolDefinition

SPECIES = ("setosa", "versicolor", "virginica")
CLASSIFY = "classify_iris"
DESCRIBE = ToolDefinition(
    "typical_sepals",
    "Gives the average sepal size of a species, in cm.",
    {
        "type": "object",
        "properties": {"species": {"type": "string", "enum": list(SPECIES)}},
        "required": ["species"],
    },
)
_MEASUREMENTS = ("sepal_length", "sepal_width", "petal_length", "petal_width")


class Flower(NamedTuple):
    measurements: tuple[float, ...]
    species: str
    fold: int


class IrisData:
    """Fisher's 150 irises. Sepals alone do not tell two of the species apart."""

    def __init__(self, petals: bool = False) -> None:
        self.measured = _MEASUREMENTS if petals else _MEASUREMENTS[:2]
        parts = "sepals and petals" if petals else "sepals"
        description = f"Predicts the species of an iris from its {parts}, in cm."
        self.tools = (numeric_tool(CLASSIFY, description, self.measured), DESCRIBE)
        rows, self._classes = load_iris(return_X_y=True)
        self._rows = rows[:, : len(self.measured)]
        self._classifier = OutOfFold(
            LogisticRegression(max_iter=1000), self._rows, self._classes, SPECIES
        )
        self.flowers = [
            Flower(tuple(row), SPECIES[self._classes[index]], self._classifier.folds[index])
            for index, row in enumerate(self._rows.tolist())
        ]

    def call(self, call: ToolCall, fold: int) -> dict[str, Any]:
        """Run a tool on the model's arguments, with the classifier that never saw `fold`."""
        tools = {CLASSIFY: self._classify, DESCRIBE.name: self._describe}
        if call.name not in tools:
            raise ValueError(f"there is no tool named {call.name}")
        try:
            return tools[call.name](call.arguments, fold)
        except (KeyError, TypeError, ValueError, OverflowError):
            raise ValueError(f"wrong arguments for {call.name}") from None

    def _classify(self, arguments: Any, fold: int) -> dict[str, Any]:
        return self._classifier.classify([float(arguments[key]) for key in self.measured], fold)

    def _describe(self, arguments: Any, _fold: int) -> dict[str, Any]:
        own = self._classes == SPECIES.index(arguments["species"])
        length, width = self._rows[own, :2].mean(axis=0).round(1).tolist()
        return {"sepal_length": length, "sepal_width": width}
