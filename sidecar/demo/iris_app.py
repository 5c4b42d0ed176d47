"""An example app: a small model calls a classifier to name an iris, and words the answer."""

from collections.abc import Sequence
from functools import partial

from opentelemetry.sdk.trace.export import SpanExporter

from sidecar.demo.agent import Agent, Conversation, example
from sidecar.demo.iris_tools import CLASSIFY, DESCRIBE, SPECIES, Flower, IrisData
from sidecar.demo.recording import SERVICE, RecordedAnswer
from sidecar.domain.chat import Message, ToolCall
from sidecar.providers.model import Model

_INSTRUCTIONS = "You identify irises. Call a tool, then answer in one short sentence."
# So small a model calls tools only after it has seen some calls.
_EXAMPLES = (
    *((7.5, 3.1, 6.2, 2.1), (4.7, 3.3, 1.4, 0.2), (5.3, 2.4, 3.8, 1.1)),
    *((6.6, 3.2, 5.6, 2.2), (5.2, 3.2, 1.5, 0.3), (5.9, 2.7, 4.3, 1.3)),
)
_TOKENS_PER_MEASUREMENT = 24


class IrisApp:
    def __init__(self, model: Model, exporter: SpanExporter) -> None:
        self._garden = IrisData()
        self.flowers = self._garden.flowers
        self._agent = Agent(SERVICE, model, exporter)

    def ask(self, flowers: Sequence[Flower]) -> list[RecordedAnswer]:
        """Ask about the flowers in one batch. Each gets a trace, exported before this returns."""
        conversations = [conversation_about(flower, self._garden) for flower in flowers]
        self._agent.answer(conversations)
        return list(map(_outcome, flowers, conversations))

    def close(self) -> None:
        self._agent.close()


def conversation_about(flower: Flower, garden: IrisData) -> Conversation:
    question = _question(flower.measurements)
    return Conversation(
        question,
        [*_examples(garden), Message("user", question)],
        _TOKENS_PER_MEASUREMENT * len(garden.measured),
        garden.tools,
        partial(garden.call, fold=flower.fold),
    )


def _question(measurements: Sequence[float]) -> str:
    sizes = zip(("sepals", "petals"), measurements[::2], measurements[1::2], strict=False)
    parts = (f"{part} {length} cm long and {width} cm wide" for part, length, width in sizes)
    return f"My iris has {', and '.join(parts)}. Which species is it?"


def _examples(garden: IrisData) -> list[Message]:
    call = ToolCall(DESCRIBE.name, {"species": "setosa"}, "example_0")
    messages = [Message("system", _INSTRUCTIONS)]
    messages += example(
        "How big are the sepals of Iris setosa?",
        call,
        garden.call(call, fold=0),
        "They are about {sepal_length} cm by {sepal_width} cm.",
    )
    for number, sizes in enumerate(_EXAMPLES, 1):
        arguments = dict(zip(garden.measured, sizes, strict=False))
        call = ToolCall(CLASSIFY, arguments, f"example_{number}")
        question = _question(list(arguments.values()))
        messages += example(question, call, garden.call(call, fold=0), "It is Iris {label}.")
    return messages


def _outcome(flower: Flower, conversation: Conversation) -> RecordedAnswer:
    """An answer is right when it names the flower's species and no other."""
    answer, species = conversation.answer or "", flower.species
    named = [name for name in SPECIES if name in answer.lower()]
    return RecordedAnswer(
        conversation.trace_id, conversation.question, answer, species, named == [species]
    )
