"""A classifier that has never seen the row that it is asked about."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.model_selection import StratifiedKFold

from sidecar.domain.chat import ToolDefinition

FOLDS = 5


def numeric_tool(name: str, description: str, arguments: Sequence[str]) -> ToolDefinition:
    numbers = {argument: {"type": "number"} for argument in arguments}
    schema = {"type": "object", "properties": numbers, "required": list(arguments)}
    return ToolDefinition(name, description, schema)


class OutOfFold:
    """One fit for each fold, on the other folds. `folds` gives each row's."""

    def __init__(
        self, estimator: Any, rows: NDArray[Any], classes: NDArray[Any], labels: Sequence[str]
    ) -> None:
        self._labels = labels
        self._fits = []
        self.folds = [0] * len(rows)
        splits = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(rows, classes)
        for fold, (training, held_out) in enumerate(splits):
            self._fits.append(clone(estimator).fit(rows[training], classes[training]))
            for index in held_out:
                self.folds[index] = fold

    def classify(self, row: Sequence[float], fold: int) -> dict[str, Any]:
        [odds] = self._fits[fold].predict_proba([row])
        return {
            "label": self._labels[odds.argmax()],
            "probabilities": dict(zip(self._labels, odds.round(2).tolist(), strict=True)),
        }
