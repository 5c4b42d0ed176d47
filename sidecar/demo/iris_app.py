"""An example app: a small model calls a classifier to name an iris, and words the answer."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from opentelemetry.sdk.trace.export import SpanExporter
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

from sidecar.demo.agent import Agent, Conversation, example
from sidecar.demo.classifier import OutOfFold, numeric_tool
from sidecar.demo.recording import SERVICE, RecordedAnswer
from sidecar.domain.chat import Message, ToolCall, ToolDefinition
from sidecar.providers.model import Model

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
_INSTRUCTIONS = "You identify irises. Call a tool, then answer in one short sentence."
# So small a model calls tools only after it has seen some calls.
_EXAMPLES = (
    *((7.5, 3.1, 6.2, 2.1), (4.7, 3.3, 1.4, 0.2), (5.3, 2.4, 3.8, 1.1)),
    *((6.6, 3.2, 5.6, 2.2), (5.2, 3.2, 1.5, 0.3), (5.9, 2.7, 4.3, 1.3)),
)
_TOKENS_PER_MEASUREMENT = 24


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


class IrisApp:
    def __init__(self, model: Model, exporter: SpanExporter) -> None:
        self._irises = IrisData()
        self.flowers = self._irises.flowers
        self._agent = Agent(SERVICE, model, exporter)

    def ask(self, flowers: Sequence[Flower]) -> list[RecordedAnswer]:
        """Ask about the flowers in one batch. Each gets a trace, exported before this returns."""
        conversations = [conversation_about(flower, self._irises) for flower in flowers]
        self._agent.answer(conversations)
        return list(map(_outcome, flowers, conversations))

    def close(self) -> None:
        self._agent.close()


def conversation_about(flower: Flower, irises: IrisData) -> Conversation:
    question = _question(flower.measurements)
    return Conversation(
        question,
        [*_examples(irises), Message("user", question)],
        _TOKENS_PER_MEASUREMENT * len(irises.measured),
        irises.tools,
        partial(irises.call, fold=flower.fold),
    )


def _question(measurements: Sequence[float]) -> str:
    sizes = zip(("sepals", "petals"), measurements[::2], measurements[1::2], strict=False)
    parts = (f"{part} {length} cm long and {width} cm wide" for part, length, width in sizes)
    return f"My iris has {', and '.join(parts)}. Which species is it?"


def _examples(irises: IrisData) -> list[Message]:
    call = ToolCall(DESCRIBE.name, {"species": "setosa"}, "example_0")
    messages = [Message("system", _INSTRUCTIONS)]
    messages += example(
        "How big are the sepals of Iris setosa?",
        call,
        irises.call(call, fold=0),
        "They are about {sepal_length} cm by {sepal_width} cm.",
    )
    for number, sizes in enumerate(_EXAMPLES, 1):
        arguments = dict(zip(irises.measured, sizes, strict=False))
        call = ToolCall(CLASSIFY, arguments, f"example_{number}")
        question = _question(list(arguments.values()))
        messages += example(question, call, irises.call(call, fold=0), "It is Iris {label}.")
    return messages


def _outcome(flower: Flower, conversation: Conversation) -> RecordedAnswer:
    """An answer is right when it names the flower's species and no other."""
    answer, species = conversation.answer or "", flower.species
    named = [name for name in SPECIES if name in answer.lower()]
    return RecordedAnswer(
        conversation.trace_id, conversation.question, answer, species, named == [species]
    )
