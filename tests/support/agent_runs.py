"""A looping agent's trace, as a live exporter sends it.

Each model span repeats the whole history, so the bytes grow with the square of the steps: about
35 KB at 5 steps, 2.4 MB at 50 and 36 MB at 200.
"""

import json
import random
import time
from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

REPLY = "It is most likely versicolor."
PROBABILITIES = {"setosa": 0.02, "versicolor": 0.58, "virginica": 0.4}
TOOL_ENTROPY = 0.7607

_WORDS = """
petal sepal length width meadow specimen survey field note colour violet marsh soil sample record
herbarium spring bloom leaf stem measured found near river north plot season dry wet the of and in
""".split()  # noqa: SIM905
_TOOLS = json.dumps(
    [
        {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {argument: {"type": "number"}}},
        }
        for name, description, argument in [
            ("read_notes", "Read one page of the field notes.", "page"),
            ("classify_iris", "Classify an iris flower.", "petal_length"),
        ]
    ]
)
_TICK = 1_000_000


@dataclass
class AgentRun:
    """Iterating gives one export for each step, and one with the reply and the root span.

    A step is a model call and its tool. The last tool is a classifier, and the others read notes.
    Exports that are joined with `b"".join` are one valid export.
    """

    steps: int
    seed: int = 0
    result_bytes: int = 1500
    first_result_bytes: int | None = None
    instructions: str = "You are a careful assistant. Use the tools when they help."

    @property
    def trace_id(self):
        return random.Random(self.seed).randbytes(16).hex()

    def __iter__(self):
        rng = random.Random(self.seed)
        writer = SpanWriter(rng, time.time_ns() - (2 * self.steps + 2) * _TICK)
        history = [
            says("system", self.instructions),
            says("user", f"Which iris species is specimen {self.trace_id[:8]}?"),
        ]
        for step in range(1, self.steps + 1):
            name, arguments, result = self._tool(rng, step)
            call_id = "call_" + rng.randbytes(8).hex()
            call = {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
            asks = {"role": "assistant", "parts": [call]}
            writer.chat(history, asks, {"gen_ai.tool.definitions": _TOOLS})
            writer.tool(name, call_id, json.dumps(arguments), result)
            history += [asks, returns(call_id, result)]
            yield writer.export()
        writer.chat(history, says("assistant", REPLY), {"gen_ai.tool.definitions": _TOOLS})
        writer.root()
        yield writer.export()

    def _tool(self, rng, step):
        if step == self.steps:
            result = {"label": "versicolor", "probabilities": PROBABILITIES}
            return "classify_iris", {"petal_length": 5.1}, json.dumps(result)
        size = (step == 1 and self.first_result_bytes) or self.result_bytes
        return "read_notes", {"page": step}, " ".join(rng.choices(_WORDS, k=size // 3 + 1))[:size]


class SpanWriter:
    """Writes one trace's spans in OpenTelemetry's GenAI conventions, one after the other."""

    def __init__(self, rng, start, service="agent", model="gpt-4o-mini"):
        self.trace_id, self._root_id = rng.randbytes(16), rng.randbytes(8)
        self._rng, self._service, self._model = rng, service, model
        self._start = self.now = start
        self._begin()

    def chat(self, history, reply, more=None):
        sent, asks = json.dumps(history), reply["parts"] and "id" in reply["parts"][-1]
        ended = reply | {"finish_reason": "tool_call" if asks else "stop"}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": self._model,
            "gen_ai.response.id": "chatcmpl-" + self._rng.randbytes(10).hex(),
            "gen_ai.usage.input_tokens": len(sent) // 4,
            "gen_ai.usage.output_tokens": 30,
            "gen_ai.input.messages": sent,
            "gen_ai.output.messages": json.dumps([ended]),
        }
        self._add(f"chat {self._model}", attributes | (more or {}))

    def tool(self, name, call_id, arguments, result):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": arguments,
            "gen_ai.tool.call.result": result,
        }
        self._add(f"execute_tool {name}", attributes)

    def root(self, more=None):
        span = self._add("invoke_agent", {"gen_ai.operation.name": "invoke_agent"} | (more or {}))
        span.span_id, span.parent_span_id = self._root_id, b""
        span.start_time_unix_nano = self._start

    def export(self):
        """The spans since the last export."""
        body = self._request.SerializeToString()
        self._begin()
        return body

    def _begin(self):
        self._request = ExportTraceServiceRequest()
        resource = self._request.resource_spans.add()
        resource.resource.attributes.add(key="service.name").value.string_value = self._service
        self._scope = resource.scope_spans.add()
        self._scope.scope.name = "opentelemetry.util.genai.handler"

    def _add(self, name, attributes):
        span = self._scope.spans.add(
            trace_id=self.trace_id,
            span_id=self._rng.randbytes(8),
            parent_span_id=self._root_id,
            name=name,
            start_time_unix_nano=self.now + 1000,
            end_time_unix_nano=self.now + _TICK,
        )
        self.now += _TICK
        for key, value in attributes.items():
            field = "int_value" if isinstance(value, int) else "string_value"
            setattr(span.attributes.add(key=key).value, field, value)
        return span


def says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def returns(call_id, result):
    part = {"type": "tool_call_response", "id": call_id, "response": result}
    return {"role": "tool", "parts": [part]}
