"""A real instrumentor and the real openai client, exporting into a running sidecar."""

import json
import math
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import pytest
from openai import OpenAI
from openinference.instrumentation import TraceConfig
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from sidecar import sdk

QUESTION = "Is this review positive? 'Fine, I suppose.'"
TOKENS = [("Probably", -0.7), (" positive", -0.2), (".", -0.3)]
ODDS = {"positive": 0.7, "negative": 0.3}
TOOL_ENTROPY = -sum(p * math.log(p) for p in ODDS.values())
TOOLS = [{"type": "function", "function": {"name": "sentiment", "parameters": {"type": "object"}}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "sentiment", "arguments": '{"n":1}'}}


class ScriptedModel(BaseHTTPRequestHandler):
    """Asks for the tool, then answers."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if request["messages"][-1]["role"] == "tool":
            entries = [{"token": t, "logprob": p, "top_logprobs": []} for t, p in TOKENS]
            message = {"content": "".join(token for token, _ in TOKENS)}
            choice = {"finish_reason": "stop", "logprobs": {"content": entries}}
        else:
            message, choice = {"tool_calls": [CALL]}, {"finish_reason": "tool_calls"}
        choice |= {"index": 0, "message": {"role": "assistant", **message}}
        reply = {"id": f"r{len(request['messages'])}", "model": "small-1", "choices": [choice]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def client(cleanup):
    server = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), ScriptedModel))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    cleanup.callback(server.shutdown)
    return OpenAI(base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="none")


@pytest.fixture
def service(serve):
    return serve()


@pytest.fixture
def instrument(service, cleanup):
    def start(**hidden):
        provider = TracerProvider(resource=Resource({"service.name": "reviews"}))
        exporter = OTLPSpanExporter(f"{service.url}/v1/traces", compression=Compression.Gzip)
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        cleanup.callback(provider.shutdown)
        OpenAIInstrumentor().instrument(tracer_provider=provider, config=TraceConfig(**hidden))
        cleanup.callback(OpenAIInstrumentor().uninstrument)
        return provider.get_tracer("app")

    return start


def ask(client, run_tool=lambda: {"label": "positive", "probabilities": ODDS}):
    messages = [{"role": "user", "content": QUESTION}]
    options = {"model": "small", "tools": TOOLS, "logprobs": True}
    messages.append(client.chat.completions.create(messages=messages, **options).choices[0].message)
    messages.append({"role": "tool", "tool_call_id": "c1", "content": json.dumps(run_tool())})
    return client.chat.completions.create(messages=messages, **options)


def only_answer(service):
    [answer] = httpx.get(f"{service.url}/v1/answers").json()["answers"]
    return answer


@pytest.mark.parametrize("has_parent", [True, False])
@pytest.mark.slow
def test_an_unchanged_app_is_scored(client, service, instrument, has_parent):
    tracer = instrument()
    (tracer.start_as_current_span("handle")(ask) if has_parent else ask)(client)

    answer = only_answer(service)

    assert (answer["question"], answer["answer"]) == (QUESTION, "Probably positive.")
    assert (answer["service"], answer["model"]) == ("reviews", "small-1")
    assert [(tool["name"], tool["arguments"]) for tool in answer["tools"]] == [
        ("sentiment", {"n": 1})
    ]
    assert answer["scores"]["sta_p"] == pytest.approx(TOOL_ENTROPY + 0.4)


def test_an_app_that_hides_its_content_is_scored_through_the_sdk(client, service, instrument):
    tracer = instrument(hide_inputs=True, hide_outputs=True)
    with tracer.start_as_current_span("handle"):
        response = ask(client, lambda: sdk.record_distribution(ODDS, tool="sentiment"))
        sdk.record_logprobs([each.logprob for each in response.choices[0].logprobs.content])
        trace_id = sdk.current_trace_id()

    assert sdk.send_feedback(True, trace_id=trace_id, url=service.url, timeout=20) == "applied"
    answer = only_answer(service)
    assert (answer["question"], answer["answer"], answer["label"]) == (None, None, True)
    assert answer["scores"]["sta_p"] == pytest.approx(TOOL_ENTROPY + 0.4)
