"""What an app states through the SDK reaches its turn, and nothing raises into the app."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from openai.types.chat import ChatCompletion
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sidecar import sdk
from sidecar.traces import assemble, read_payload
from tests.support.otlp import asks, returns, text

QUESTION = text("user", "Which species?")
ENTRIES = [{"token": "Se", "logprob": -0.5}, {"token": "tosa", "logprob": -0.1}]
COMPLETION = {
    "id": "r1",
    "object": "chat.completion",
    "created": 1,
    "model": "m",
    "choices": [
        {
            "index": 0,
            "finish_reason": "stop",
            "message": {"role": "assistant", "content": "Setosa"},
            "logprobs": {"content": [entry | {"top_logprobs": []} for entry in ENTRIES]},
        }
    ],
}


class App:
    """Traced as a client instrumentor would trace it."""

    def __init__(self):
        self._exporter = InMemorySpanExporter()
        provider = TracerProvider(shutdown_on_exit=False)
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.span = provider.get_tracer("app").start_as_current_span

    @contextmanager
    def calling(self, messages, reply, response_id="r1"):
        reply = text("assistant", reply) if isinstance(reply, str) else reply
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.response.id": response_id,
            "gen_ai.input.messages": json.dumps(messages),
            "gen_ai.output.messages": json.dumps([reply]),
        }
        with self.span("chat", attributes=attributes):
            yield

    def chat(self, *arguments):
        with self.calling(*arguments):
            pass

    def export(self):
        return encode_spans(self._exporter.get_finished_spans()).SerializeToString()

    def turns(self):
        return assemble(read_payload(self.export()).parts)


@pytest.fixture
def app():
    return App()


def logprobs_of(tokens):
    return [token.logprob for token in tokens]


@pytest.mark.parametrize(
    "response",
    [
        ChatCompletion.model_validate(COMPLETION),
        COMPLETION,
        [{"id": "r1", "choices": [{"logprobs": {"content": [entry]}}]} for entry in ENTRIES]
        + [{"id": "r1", "choices": []}],
        {"output": [{"type": "reasoning"}, {"content": [{"logprobs": ENTRIES}]}]},
        {"id": "lc_1", "response_metadata": {"id": "r1", "logprobs": {"content": ENTRIES}}},
        ENTRIES,
        np.array([-0.5, -0.1]),
    ],
    ids=["object", "dict", "chunks", "Responses", "LangChain", "entries", "numbers"],
)
def test_logprobs_are_taken_from_whatever_the_app_has(app, response):
    with app.span("handle"):
        app.chat([QUESTION], "Setosa")
        assert sdk.record_logprobs(response)

    [turn] = app.turns()

    assert logprobs_of(turn.tokens) == [-0.5, -0.1]
    assert "logprobs" not in turn.gaps


def test_logprobs_reach_their_call_from_its_own_span_a_parent_or_a_sibling(app):
    with app.span("handle"):
        with app.calling([text("user", "One?")], "1"):
            sdk.record_logprobs([-1.0])
        app.chat([text("user", "Two?")], "2", "r2")
        sdk.record_logprobs([-2.0, None, float("-inf")])
        app.chat([text("user", "Three?")], "3", "r3")
        with app.span("afterwards"):
            sdk.record_logprobs([-3.0], tokens=["3"])
        app.chat([text("user", "Four?")], "4", "r4")

    *stated, last = app.turns()

    assert [logprobs_of(turn.tokens) for turn in stated] == [[-1.0], [-2.0, None, None], [-3.0]]
    assert (stated[2].tokens[0].text, last.tokens) == ("3", None)


def test_one_span_holds_the_call_its_two_tools_and_a_retrieval(app):
    call = asks(("a", "classify", {"x": 1}), ("b", "classify", {"x": 2}))
    with app.span("handle"):
        sdk.record_retrieval(np.array([[0.3, 0.9]]), scale="distance", tool="manuals")
        app.chat([QUESTION], call, "r0")
        sdk.record_logprobs([-0.2], tool_call=True)
        sdk.record_distribution({"setosa": 0.9, "virginica": 0.1})
        sdk.record_distribution(np.array([[0.4, 0.6]]), labels=np.array([3, 7]), tool="classify")
        app.chat([QUESTION, call, returns("a", "setosa"), returns("b", 7)], "Both.")

    [turn] = app.turns()

    assert (logprobs_of(turn.call_tokens), turn.tokens) == ([-0.2], None)
    assert [(use.name, use.result, use.declared_probabilities) for use in turn.tools] == [
        ("classify", "setosa", {"setosa": 0.9, "virginica": 0.1}),
        ("classify", 7, {"3": 0.4, "7": 0.6}),
        ("manuals", None, None),
    ]
    assert (turn.tools[2].declared_scores, turn.tools[2].declared_scale) == ((0.3, 0.9), "distance")


def test_a_distribution_stated_inside_a_tool_belongs_to_that_tool(app):
    with app.span("handle"):
        for name in ("weather", "classify"):
            with app.span(name, attributes={"gen_ai.tool.name": name}), app.span("predict"):
                if name == "classify":
                    sdk.record_distribution([0.5, 0.5])
        app.chat([QUESTION], "Setosa")

    [turn] = app.turns()

    assert [use.declared_probabilities for use in turn.tools] == [None, {"0": 0.5, "1": 0.5}]


def test_each_turn_of_a_long_span_keeps_its_own_distribution(app):
    with app.span("session"):
        for share in (0.1, 0.2):
            sdk.record_distribution({"a": share, "b": 1 - share}, tool="classify")
            app.chat([text("user", f"{share}?")], "A", str(share))

    shares = [[use.declared_probabilities["a"] for use in turn.tools] for turn in app.turns()]

    assert shares == [[0.1], [0.2]]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: sdk.record_logprobs(None),
        lambda: sdk.record_logprobs({"choices": [{"logprobs": None}]}),
        lambda: sdk.record_logprobs(),
        lambda: sdk.record_distribution({}),
        lambda: sdk.record_distribution([0.5, float("nan")]),
        lambda: sdk.record_distribution([0.5, 0.5], labels=["a"]),
        lambda: sdk.record_retrieval([0.5], scale="miles"),
        lambda: sdk.record_retrieval(object()),
        lambda: sdk.record_signals({"fine": 1, "broken": float("inf")}),
        lambda: sdk.record_signals({"tone": "calm"}),
        lambda: sdk.send_feedback("incorrect"),
        lambda: sdk.send_feedback(True, url="sidecar"),
    ],
)
def test_misuse_is_logged_and_records_nothing(app, misuse, caplog):
    with app.span("handle") as span:
        assert misuse() is None

    assert span.events == ()
    assert [record.name for record in caplog.records] == ["sidecar.sdk"]


def test_with_no_span_the_warning_says_to_start_one(caplog):
    assert sdk.record_distribution([0.5, 0.5]) is None
    assert "start_as_current_span" in caplog.text


def test_a_stream_is_not_taken_from_the_app(app):
    stream = iter([COMPLETION])
    with app.span("handle"):
        assert sdk.record_logprobs(stream) is None

    assert list(stream) == [COMPLETION]


def test_feedback_for_the_current_trace_waits_for_it_and_is_then_applied(app, serve, monkeypatch):
    service, headers = serve(token="secret"), {"Authorization": "Bearer secret"}
    monkeypatch.setenv("SIDECAR_URL", service.url)
    with app.span("handle"):
        app.chat([QUESTION], "Setosa")
        assert sdk.send_feedback(True) is None
        monkeypatch.setenv("SIDECAR_TOKEN", "secret")
        assert sdk.send_feedback(np.False_, true_label="virginica", timeout=20) == "pending"
    protobuf = {"Content-Type": "application/x-protobuf"}
    httpx.post(f"{service.url}/v1/traces", content=app.export(), headers=headers | protobuf)

    [answer] = httpx.get(f"{service.url}/v1/answers", headers=headers).json()["answers"]

    assert (answer["label"], answer["true_label"]) == (False, "virginica")
    assert sdk.send_feedback(True, response_id="r1", timeout=20) == "applied"
    assert sdk.send_feedback(True, answer_id=7, timeout=20) == "pending"


def test_signals_and_feedback_reach_their_own_turn_and_no_signal_is_a_label(app, serve):
    url = serve(feedback={"evaluation_names": ["correct", "sidecar.signal.correct"]}).url
    with app.span("conversation"):
        for number in range(2):
            with app.span("turn"):
                app.chat([text("user", f"Q{number}?")], f"A{number}", f"r{number}")
                with app.span("check"):
                    assert sdk.record_signals({"correct": np.int64(number), "absent": None})
                if number:
                    assert sdk.send_feedback(False, url=url, timeout=20) == "pending"
    httpx.post(f"{url}/v1/traces", content=app.export()).raise_for_status()
    assert sdk.send_signals({"late": 2}, response_id="r0", url=url, timeout=20) == "applied"

    found = {each["answer"]: each for each in httpx.get(f"{url}/v1/answers").json()["answers"]}

    assert found["A0"]["signals"].items() >= {"correct": 0, "late": 2}.items()
    assert found["A1"]["signals"]["correct"] == 1
    assert (found["A0"]["label"], found["A1"]["label"]) == (None, False)


def test_feedback_to_a_sidecar_that_hangs_gives_up(caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"

        assert sdk.send_feedback(True, answer_id="a", url=url, timeout=0.05) is None

    assert "timed out" in caplog.text


def test_importing_it_loads_nothing_else_of_the_sidecar():
    script = "import sys, sidecar.sdk; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout

    ours = {name for name in loaded.split() if name.startswith(("sidecar", "msgspec", "pydantic"))}

    assert ours == {"sidecar", "sidecar.sdk"}
