"""Has the app answer questions, and gives each answer with its grade and its trace."""

from collections.abc import Sequence
from dataclasses import dataclass

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import format_trace_id

from sidecar.demo.agent import Agent, Conversation
from sidecar.domain.ids import digest
from sidecar.evaluation.tasks.task import Checks, Question, stated_label
from sidecar.providers.model import Model


@dataclass(frozen=True)
class Graded:
    trace_id: str
    question: str
    answer: str | None
    truth: str
    correct: bool
    checks: Checks
    export: bytes  # Its spans, as an OTLP request in protobuf.


class QuestionRunner:
    def __init__(self, task: str, labels: Sequence[str], model: Model, seed: int) -> None:
        self._labels, self._salt = labels, f"{task} {seed}"
        self._exporter = InMemorySpanExporter()
        self._agent = Agent(task, model, self._exporter)

    def close(self) -> None:
        self._agent.close()

    def ask(self, questions: Sequence[Question]) -> list[Graded]:
        self._exporter.clear()
        conversations = [question.open() for question in questions]
        self._agent.answer(conversations)
        return list(map(self._grade, questions, conversations))

    def _grade(self, question: Question, conversation: Conversation) -> Graded:
        said, trace_id = (
            stated_label(conversation.answer, self._labels),
            digest(self._salt, question.key),
        )
        spans = [
            span
            for span in self._exporter.get_finished_spans()
            if format_trace_id(span.context.trace_id) == conversation.trace_id
        ]
        return Graded(
            trace_id,
            conversation.question,
            conversation.answer,
            question.truth,
            said == question.truth,
            question.check(conversation, said),
            _export(spans, trace_id),
        )


def _export(spans: Sequence[ReadableSpan], trace_id: str) -> bytes:
    """With ids that repeat, since they decide an answer's samples, its audit and its fold."""
    request = encode_spans(spans)
    scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
    encoded = [span for scope in scopes for span in scope.spans]
    ids = {span.span_id: number.to_bytes(8) for number, span in enumerate(encoded, 1)}
    for span in encoded:
        span.trace_id = bytes.fromhex(trace_id)
        span.span_id, span.parent_span_id = ids[span.span_id], ids.get(span.parent_span_id, b"")
    return request.SerializeToString()
