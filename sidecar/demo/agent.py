"""The loop of model calls and tool calls that the example apps share.

It is traced with the OpenTelemetry SDK in the GenAI conventions. Only `sidecar.sdk` is there
for the sidecar's sake, since the conventions have no place for logprobs.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, StatusCode, format_trace_id

from sidecar.demo.spans import Spans, end_chat
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import SidecarError
from sidecar.providers.model import Model, Prompt

_MAX_ROUNDS = 3


def _no_tool(call: ToolCall) -> dict[str, Any]:
    raise ValueError(f"there is no tool named {call.name}")


@dataclass
class Conversation:
    """`messages` end with the question. `run_tool` raises `ValueError` for a bad call."""

    question: str
    messages: list[Message]
    max_tokens: int
    tools: tuple[ToolDefinition, ...] = ()
    run_tool: Callable[[ToolCall], dict[str, Any]] = _no_tool
    documents: Sequence[dict[str, Any]] = ()  # What a retriever found for the question.
    # The rest is filled in by the agent.
    trace_id: str = ""
    results: list[tuple[ToolCall, dict[str, Any]]] = field(default_factory=list)
    answer: str | None = None


class Agent:
    def __init__(self, service: str, model: Model, exporter: SpanExporter) -> None:
        self._service, self._model = service, model
        self._provider = TracerProvider(resource=Resource({"service.name": service}))
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._spans = Spans(self._provider.get_tracer(f"{service}_app"))

    def answer(self, conversations: Sequence[Conversation]) -> None:
        """Answer them in one batch. Each gets a trace, exported before this returns."""
        traced = [(each, self._open(each)) for each in conversations]
        try:
            for _ in range(_MAX_ROUNDS):
                self._take_turn([(each, root) for each, root in traced if each.answer is None])
        finally:
            for _, root in traced:
                root.end()
            self._provider.force_flush()

    def close(self) -> None:
        self._provider.shutdown()

    def _open(self, conversation: Conversation) -> Span:
        root = self._spans.agent(self._service, conversation.question)
        conversation.trace_id = format_trace_id(root.get_span_context().trace_id)
        if conversation.documents:
            self._spans.retrieval(root, conversation.question, conversation.documents)
        return root

    def _take_turn(self, traced: list[tuple[Conversation, Span]]) -> None:
        prompts = [_prompt(conversation) for conversation, _ in traced]
        spans = [
            self._spans.chat(root, self._model.name, prompt.request)
            for (_, root), prompt in zip(traced, prompts, strict=True)
        ]
        replies = self._model.generate(prompts)
        for (conversation, root), span, reply in zip(traced, spans, replies, strict=True):
            if not reply.completions:
                raise SidecarError(f"{self._model.name} gave no reply: {reply.problem}")
            [completion] = reply.completions
            calls = tuple(
                ToolCall(call.name, call.arguments, f"call_{len(conversation.messages)}_{index}")
                for index, call in enumerate(completion.tool_calls)
            )
            message = Message("assistant", completion.text or None, calls)
            end_chat(span, message, completion)
            conversation.messages += [message, *(self._run(conversation, root, c) for c in calls)]
            if not calls:
                conversation.answer = completion.text

    def _run(self, conversation: Conversation, root: Span, call: ToolCall) -> Message:
        with self._spans.tool(root, call) as span:
            try:
                result = conversation.run_tool(call)
                conversation.results.append((call, result))
                text = json.dumps(result)
                span.set_attribute("gen_ai.tool.call.result", text)
            except ValueError as error:
                text = f"Error: {error}"
                span.set_attribute("error.type", "ValueError")
                span.set_status(StatusCode.ERROR, str(error))
        return Message("tool", text, tool_call_id=call.id)


def example(question: str, call: ToolCall, result: dict[str, Any], answer: str) -> list[Message]:
    """A whole turn, for a prompt. `answer` may name the result's fields in braces."""
    return [
        Message("user", question),
        Message("assistant", tool_calls=(call,)),
        Message("tool", json.dumps(result), tool_call_id=call.id),
        Message("assistant", answer.format(**result)),
    ]


def _prompt(conversation: Conversation) -> Prompt:
    limit = conversation.max_tokens
    request = ChatRequest(tuple(conversation.messages), conversation.tools, 0.0, max_tokens=limit)
    return Prompt(request, 1, 0.0, limit, logprobs=True)
