"""The example apps' spans, in the OpenTelemetry GenAI conventions."""

import json
import time
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, Tracer, set_span_in_context

from sidecar import sdk
from sidecar.domain.chat import ChatRequest, Message, ToolCall
from sidecar.providers.model import Completion


class Spans:
    """Parents are passed by hand, because the traces of a batch are open at the same time."""

    def __init__(
        self,
        tracer: Tracer,
        provider: str = "transformers",
        clock: Callable[[], int] = time.time_ns,
    ) -> None:
        self._tracer, self._provider, self._clock = tracer, provider, clock

    def agent(self, name: str, question: str) -> Span:
        attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.agent.name": name,
            # It tells the user's own words from a template around them.
            "gen_ai.input.messages": json.dumps([_parts(Message("user", question))]),
        }
        return self._start(f"invoke_agent {name}", None, attributes)

    def chat(self, parent: Span, model: str, request: ChatRequest) -> Span:
        tools = [
            {"type": "function", "name": name, "description": description, "parameters": parameters}
            for name, description, parameters in (
                (tool.name, tool.description, tool.parameters) for tool in request.tools
            )
        ]
        attributes: dict[str, Any] = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": self._provider,
            "gen_ai.request.model": model,
            "gen_ai.request.temperature": request.temperature,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.tool.definitions": json.dumps(tools),
            "gen_ai.input.messages": json.dumps([_parts(each) for each in request.messages]),
        }
        return self._start(f"chat {model}", parent, attributes)

    def tool(self, parent: Span, call: ToolCall) -> Span:
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": call.name,
            "gen_ai.tool.call.id": call.id or "",
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
        }
        return self._start(f"execute_tool {call.name}", parent, attributes)

    def retrieval(self, parent: Span, query: str, documents: Sequence[dict[str, Any]]) -> None:
        attributes = {
            "gen_ai.operation.name": "retrieval",
            "gen_ai.retrieval.query.text": query,
            "gen_ai.retrieval.documents": json.dumps(documents),
        }
        self._start("retrieval", parent, attributes).end(self._clock())

    def _start(self, name: str, parent: Span | None, attributes: dict[str, Any]) -> Span:
        context = set_span_in_context(parent) if parent else Context()
        return self._tracer.start_span(
            name, context, attributes=attributes, start_time=self._clock()
        )


def end_chat(span: Span, reply: Message, completion: Completion, end: int | None = None) -> None:
    reason = "tool_call" if reply.tool_calls else "length" if completion.cut else "stop"
    output = {**_parts(reply), "finish_reason": reason}
    span.set_attribute("gen_ai.output.messages", json.dumps([output]))
    span.set_attribute("gen_ai.response.finish_reasons", [reason])
    tokens = [{"token": each.text, "logprob": each.logprob} for each in completion.tokens or ()]
    if tokens:
        sdk.record_logprobs(tokens, tool_call=bool(reply.tool_calls), span=span)
    span.end(end)


def _parts(message: Message) -> dict[str, Any]:
    if message.role == "tool":
        result = {"type": "tool_call_response", "id": message.tool_call_id}
        return {"role": "tool", "parts": [{**result, "response": message.content}]}
    text = [{"type": "text", "content": message.content}] if message.content else []
    calls = [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments}
        for call in message.tool_calls
    ]
    return {"role": message.role, "parts": [*text, *calls]}
