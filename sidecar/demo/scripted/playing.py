"""Plays a scripted app through the OpenTelemetry SDK, and sends its traces to a sidecar."""

import json
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import httpx
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, format_trace_id

from sidecar.demo.spans import Spans, end_chat
from sidecar.domain.chat import ChatRequest, Message, ToolCall, ToolDefinition
from sidecar.domain.errors import SidecarError
from sidecar.providers.model import Completion

MODEL = "scripted"

_TRACES_A_REQUEST = 10
_SECONDS_A_TURN = 10
_MAX_TOKENS = 256
_CHARACTERS_A_TOKEN = 4


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: dict[str, Any]
    result: Any


@dataclass(frozen=True)
class ScriptedTurn:
    """`fault` says what is wrong with it. The sidecar is never told."""

    question: str
    reply: str
    calls: Sequence[ScriptedCall] = ()
    documents: Sequence[dict[str, str]] = ()  # What a retriever found for the question.
    fault: str | None = None
    cut: bool = False  # The model ran into its limit of tokens.


Script = list[ScriptedTurn]  # One conversation.


@dataclass(frozen=True)
class ScriptedApp:
    service: str
    instructions: str
    conversations: list[Script]
    tools: tuple[ToolDefinition, ...] = ()


@dataclass(frozen=True)
class PlayedTurn:
    trace_id: str
    fault: str | None
    follows_a_fault: bool  # In its own conversation.


def play(app: ScriptedApp, client: httpx.Client) -> list[PlayedTurn]:
    """Each turn is one trace. They are dated so that the last has just ended."""
    exporter = InMemorySpanExporter()
    provider = TracerProvider(
        ALWAYS_ON,
        Resource({"service.name": app.service, "service.version": "1.4.0"}),
        shutdown_on_exit=False,
        span_limits=SpanLimits(max_span_attribute_length=SpanLimits.UNSET),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    player = _Player(app, provider)
    played: list[PlayedTurn] = []
    sent = 0
    for number, script in enumerate(app.conversations, 1):
        played += player.converse(f"{app.service}-{number}", script)
        if len(played) - sent >= _TRACES_A_REQUEST or number == len(app.conversations):
            _send(exporter, client)
            sent = len(played)
    return played


def _send(exporter: InMemorySpanExporter, client: httpx.Client) -> None:
    if not (spans := exporter.get_finished_spans()):
        raise SidecarError("the example apps made no traces; unset OTEL_SDK_DISABLED")
    body, headers = encode_spans(spans), {"Content-Type": "application/x-protobuf"}
    client.post("/v1/traces", content=body.SerializeToString(), headers=headers).raise_for_status()
    exporter.clear()


class _Player:
    """No model runs, so times and counts of tokens are made up."""

    def __init__(self, app: ScriptedApp, provider: TracerProvider) -> None:
        self._app, self._rng = app, random.Random(1)
        turns = sum(map(len, app.conversations))
        self._now = self._turn_start = time.time_ns() - (turns + 1) * _SECONDS_A_TURN * 10**9
        self._spans = Spans(provider.get_tracer("scripted_app"), MODEL, lambda: self._now)

    def converse(self, session_id: str, script: Script) -> list[PlayedTurn]:
        history: list[Message] = []
        played: list[PlayedTurn] = []
        for turn in script:
            self._now = self._turn_start = self._turn_start + _SECONDS_A_TURN * 10**9
            root = self._spans.agent(self._app.service, turn.question)
            root.set_attribute("gen_ai.conversation.id", session_id)
            self._take(turn, root, history)
            root.end(self._now)
            trace_id = format_trace_id(root.get_span_context().trace_id)
            played.append(PlayedTurn(trace_id, turn.fault, any(each.fault for each in played)))
        return played

    def _take(self, turn: ScriptedTurn, root: Span, history: list[Message]) -> None:
        if turn.documents:
            self._spans.retrieval(root, turn.question, turn.documents)
            self._pass(0.01, 0.03)
        articles = (document["content"] for document in turn.documents)
        system = Message("system", "\n\n".join([self._app.instructions, *articles]))
        history.append(Message("user", turn.question))
        for scripted in turn.calls:
            call = ToolCall(scripted.name, scripted.arguments, f"call_{len(history)}")
            history.append(self._say(root, [system, *history], Message("assistant", None, (call,))))
            history.append(self._run(root, call, scripted))
        reply = Message("assistant", turn.reply)
        history.append(self._say(root, [system, *history], reply, turn.cut))

    def _say(self, root: Span, prompt: list[Message], said: Message, cut: bool = False) -> Message:
        request = ChatRequest(tuple(prompt), self._app.tools, 0.0, max_tokens=_MAX_TOKENS)
        span = self._spans.chat(root, MODEL, request)
        span.set_attribute("gen_ai.usage.input_tokens", sum(map(_tokens, prompt)))
        span.set_attribute("gen_ai.usage.output_tokens", _tokens(said))
        self._pass(0.4, 1.2)
        end_chat(span, said, Completion(said.content or "", cut=cut), self._now)
        return said

    def _run(self, root: Span, call: ToolCall, scripted: ScriptedCall) -> Message:
        """As in most apps, a tool reports its failure in its result and not in its span."""
        span = self._spans.tool(root, call)
        text = scripted.result if isinstance(scripted.result, str) else json.dumps(scripted.result)
        span.set_attribute("gen_ai.tool.call.result", text)
        self._pass(0.05, 0.3)
        span.end(self._now)
        return Message("tool", text, tool_call_id=call.id)

    def _pass(self, least: float, most: float) -> None:
        self._now += int(self._rng.uniform(least, most) * 10**9)


def _tokens(message: Message) -> int:
    return len(message.content or str(message.tool_calls)) // _CHARACTERS_A_TOKEN
