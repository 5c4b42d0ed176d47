"""An example app: a small model calls a classifier to name an iris, and words the answer.

It is traced with the OpenTelemetry SDK in the GenAI conventions. Only `sidecar.sdk` is there
for the sidecar's sake, since the conventions have no place for logprobs.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, StatusCode, format_trace_id

from sidecar.demo.iris_spans import Spans, end_chat
from sidecar.demo.iris_tools import CLASSIFY, DESCRIBE, SPECIES, Flower, Garden
from sidecar.demo.recording import Outcome
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.domain.errors import SidecarError
from sidecar.sampling.model import Model, Prompt

SERVICE = "iris"

_INSTRUCTIONS = "You identify irises. Call a tool, then answer in one short sentence."
_QUESTION = "My iris has sepals {} cm long and {} cm wide. Which species is it?"
# So small a model calls tools only after it has seen some calls.
_EXAMPLE_SEPALS = ((7.5, 3.1), (4.7, 3.3), (5.3, 2.4), (6.6, 3.2), (5.2, 3.2), (5.9, 2.7))
_MAX_TOKENS = 48
_MAX_ROUNDS = 3


@dataclass
class _Conversation:
    flower: Flower
    question: str
    messages: list[Message]
    root: Span
    answer: str | None = None


class IrisApp:
    def __init__(self, model: Model, exporter: SpanExporter) -> None:
        self._model = model
        self._garden = Garden()
        self.flowers = self._garden.flowers
        self._examples = _examples(self._garden)
        self._provider = TracerProvider(resource=Resource({"service.name": SERVICE}))
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._spans = Spans(self._provider.get_tracer("iris_app"))

    def ask(self, flowers: Sequence[Flower]) -> list[Outcome]:
        """Ask about the flowers in one batch. Each gets a trace, exported before this returns."""
        conversations = [self._open(flower) for flower in flowers]
        try:
            for _ in range(_MAX_ROUNDS):
                self._take_turn([each for each in conversations if each.answer is None])
        finally:
            for conversation in conversations:
                conversation.root.end()
            self._provider.force_flush()
        return [_outcome(conversation) for conversation in conversations]

    def close(self) -> None:
        self._provider.shutdown()

    def _open(self, flower: Flower) -> _Conversation:
        question = _QUESTION.format(flower.sepal_length, flower.sepal_width)
        messages = [*self._examples, Message("user", question)]
        return _Conversation(flower, question, messages, self._spans.agent(SERVICE))

    def _take_turn(self, conversations: list[_Conversation]) -> None:
        requests = [
            ChatRequest(tuple(each.messages), (CLASSIFY, DESCRIBE), 0.0, max_tokens=_MAX_TOKENS)
            for each in conversations
        ]
        spans = [
            self._spans.chat(conversation.root, self._model.name, request)
            for conversation, request in zip(conversations, requests, strict=True)
        ]
        replies = self._model.generate([Prompt(each, 1, 0.0, _MAX_TOKENS) for each in requests])
        for conversation, span, reply in zip(conversations, spans, replies, strict=True):
            if not reply.completions:
                raise SidecarError(f"{self._model.name} gave no reply: {reply.problem}")
            [completion] = reply.completions
            calls = tuple(
                ToolCall(call.name, call.arguments, f"call_{len(conversation.messages)}_{index}")
                for index, call in enumerate(completion.tool_calls)
            )
            message = Message("assistant", completion.text or None, calls)
            end_chat(span, message, completion)
            conversation.messages += [message, *(self._run(conversation, call) for call in calls)]
            if not calls:
                conversation.answer = completion.text

    def _run(self, conversation: _Conversation, call: ToolCall) -> Message:
        with self._spans.tool(conversation.root, call) as span:
            try:
                result = json.dumps(self._garden.call(call, conversation.flower.fold))
                span.set_attribute("gen_ai.tool.call.result", result)
            except ValueError as error:
                result = f"Error: {error}"
                span.set_attribute("error.type", "ValueError")
                span.set_status(StatusCode.ERROR, str(error))
        return Message("tool", result, tool_call_id=call.id)


def _examples(garden: Garden) -> list[Message]:
    def example(question: str, call: ToolCall, answer: str) -> list[Message]:
        result = garden.call(call, fold=0)
        return [
            Message("user", question),
            Message("assistant", tool_calls=(call,)),
            Message("tool", json.dumps(result), tool_call_id=call.id),
            Message("assistant", answer.format(**result)),
        ]

    messages = [Message("system", _INSTRUCTIONS)]
    messages += example(
        "How big are the sepals of Iris setosa?",
        ToolCall(DESCRIBE.name, {"species": "setosa"}, "example_0"),
        "They are about {sepal_length} cm by {sepal_width} cm.",
    )
    for number, (length, width) in enumerate(_EXAMPLE_SEPALS, 1):
        sepals = {"sepal_length": length, "sepal_width": width}
        call = ToolCall(CLASSIFY.name, sepals, f"example_{number}")
        messages += example(_QUESTION.format(length, width), call, "It is Iris {label}.")
    return messages


def _outcome(conversation: _Conversation) -> Outcome:
    """An answer is right when it names the flower's species and no other."""
    answer, species = conversation.answer or "", conversation.flower.species
    named = [name for name in SPECIES if name in answer.lower()]
    trace_id = format_trace_id(conversation.root.get_span_context().trace_id)
    return Outcome(trace_id, conversation.question, answer, species, named == [species])
