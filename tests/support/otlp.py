"""Builds OTLP export requests. Spans and log records are dictionaries in OTLP's JSON form."""

import base64
import itertools
import json

from google.protobuf import json_format
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.captures import Body

START = 1_798_190_000 * 10**9
MILLISECOND = 10**6
IRIS = {"label": "versicolor", "probabilities": {"versicolor": 0.6, "virginica": 0.4}}

_ID_KEYS = ("traceId", "spanId", "parentSpanId")
_LAYOUT = {
    "traces": (ExportTraceServiceRequest, "resourceSpans", "scopeSpans", "spans"),
    "logs": (ExportLogsServiceRequest, "resourceLogs", "scopeLogs", "logRecords"),
}
_trace_numbers = itertools.count(1)


def any_value(value):
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": key_values(value)}}
    return {} if value is None else {"stringValue": value}


def key_values(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def text(role, content):
    return {"role": role, "parts": [{"type": "text", "content": content}]}


def asks(*calls):
    """An assistant message that asks for tools, each given as (id, name, arguments)."""
    parts = [
        {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}
        for call_id, name, arguments in calls
    ]
    return {"role": "assistant", "parts": parts}


def returns(call_id, result):
    part = {"type": "tool_call_response", "id": call_id, "response": json.dumps(result)}
    return {"role": "tool", "parts": [part]}


class Trace:
    """Spans of the GenAI conventions. Each lasts 10 ms after the last, unless `at` says when."""

    def __init__(self, trace_id=None, start=START):
        self.id = trace_id or f"{next(_trace_numbers):032x}"
        self.start = start
        self.spans = []
        self._ids = itertools.count(1)
        self.root_id = self.new_id()
        self._clock = 0

    def new_id(self):
        return f"{next(self._ids):016x}"

    def span(self, name, attributes=None, *, parent="root", span_id=None, at=None, **fields):
        """`at` is (start, end) in milliseconds. Other keywords are OTLP fields, such as events."""
        start, end = at or (self._clock + 10, self._clock + 20)
        self._clock = max(self._clock, end)
        span = {
            "traceId": self.id,
            "spanId": span_id or self.new_id(),
            "parentSpanId": self.root_id if parent == "root" else parent or "",
            "name": name,
            "startTimeUnixNano": str(self.start + start * MILLISECOND),
            "endTimeUnixNano": str(self.start + end * MILLISECOND),
            "attributes": key_values(attributes or {}),
            **fields,
        }
        self.spans.append(span)
        return span

    def root(self, attributes=None, **options):
        options = {"at": (0, self._clock + 10), **options}
        return self.span("handle", attributes, parent=None, span_id=self.root_id, **options)

    def chat(self, messages, reply, attributes=None, *, model="gpt-4o-mini", **options):
        """`reply` is text, a message, or None for a call that failed."""
        span_id = options.pop("span_id", None) or self.new_id()
        given = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": model,
            "gen_ai.input.messages": json.dumps(messages),
        }
        if reply is None:
            options["status"] = {"code": 2, "message": "429 Too Many Requests"}
        else:
            reply = text("assistant", reply) if isinstance(reply, str) else reply
            given["gen_ai.output.messages"] = json.dumps([reply])
            given["gen_ai.response.id"] = f"chatcmpl-{self.id}-{span_id}"
        return self.span(f"chat {model}", given | (attributes or {}), span_id=span_id, **options)

    def tool(self, name, arguments, result, call_id=None, attributes=None, **options):
        given = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.call.id": call_id,
            "gen_ai.tool.call.arguments": json.dumps(arguments),
            "gen_ai.tool.call.result": json.dumps(result),
        }
        return self.span(f"execute_tool {name}", given | (attributes or {}), **options)

    def turn(self, question, answer, result=IRIS, logprobs=None, tool="classify_iris", **options):
        """A call that asks for a tool, the tool, and the call that answers."""
        call_id, arguments = f"call_{self.new_id()}", {"petal_length": 5.1}
        asked, call = text("user", question), asks((call_id, tool, arguments))
        offered = {"gen_ai.tool.definitions": json.dumps([{"type": "function", "name": tool}])}
        stated = {"sidecar.answer.logprobs": logprobs} if logprobs else {}
        self.chat([asked], call, offered, **options)
        self.tool(tool, arguments, result, call_id)
        return self.chat(
            [asked, call, returns(call_id, result)], answer, offered | stated, **options
        )


def classifier_trace(question="Which species is it?", answer="Versicolor.", **options):
    """Four spans: chat, tool, chat, root. Keywords are those of `Trace` and `Trace.turn`."""
    trace = Trace(options.pop("trace_id", None), options.pop("start", START))
    trace.turn(question, answer, **options)
    trace.root()
    return trace


def export(items, signal="traces", service="clinic", scope="test"):
    """The JSON document of a request that holds these spans or log records."""
    _, resources, scopes, entries = _LAYOUT[signal]
    resource = {"attributes": key_values({"service.name": service})}
    scoped = {"scope": {"name": scope}, entries: list(items)}
    return {resources: [{"resource": resource, scopes: [scoped]}]}


def as_json(items, **options):
    return json.dumps(export(items, **options)).encode()


def as_protobuf(items, signal="traces", **options):
    return _encode(export(items, signal, **options), signal, "protobuf")


def reshuffle(bodies, rng, batches=4, encoding=None):
    """The same spans and log records in a random order and new batches, each of either encoding."""
    dealt = {}
    entries = [(body.signal, entry) for body in bodies for entry in _split(body)]
    rng.shuffle(entries)
    for signal, entry in entries:
        dealt.setdefault((signal, rng.randrange(batches)), []).append(entry)
    shuffled = []
    for (signal, _), resources in dealt.items():
        chosen = encoding or rng.choice(["protobuf", "json"])
        data = _encode({_LAYOUT[signal][1]: resources}, signal, chosen)
        shuffled.append(Body(signal, chosen, data))
    return shuffled


def _split(body):
    """One resource entry for each span or log record."""
    kind, resources, scopes, entries = _LAYOUT[body.signal]
    if body.encoding == "json":
        document = json.loads(body.data)
    else:
        parsed = json_format.MessageToDict(kind.FromString(body.data), use_integers_for_enums=True)
        document = _map_ids(parsed, lambda value: base64.b64decode(value).hex())
    return [
        {**resource, scopes: [{**scope, entries: [entry]}]}
        for resource in document.get(resources, [])
        for scope in resource[scopes]
        for entry in scope[entries]
    ]


def _encode(document, signal, encoding):
    if encoding == "json":
        return json.dumps(document).encode()
    document = _map_ids(document, lambda value: base64.b64encode(bytes.fromhex(value)).decode())
    message = json_format.ParseDict(document, _LAYOUT[signal][0](), ignore_unknown_fields=True)
    return message.SerializeToString()


def _map_ids(value, convert):
    if isinstance(value, list):
        return [_map_ids(item, convert) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: convert(item) if key in _ID_KEYS else _map_ids(item, convert)
        for key, item in value.items()
    }
