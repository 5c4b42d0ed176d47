import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from sidecar.demo.iris_app import IrisApp, IrisData
from sidecar.demo.recording import read_recording
from sidecar.domain.chat import Token, ToolCall
from sidecar.domain.errors import SidecarError
from sidecar.providers.model import Completion, Reply, ReplyProbabilities
from sidecar.traces import assemble, read_payload
from tools.record_demo import DemoRecorder

TOKENS = (Token(-0.25, "x"),)


class Scripted:
    """Makes one call, and after its result says one thing."""

    name = "scripted"

    def __init__(self, call, answer):
        self.call, self.answer, self.prompts = call, answer, []

    def generate(self, prompts):
        self.prompts += prompts
        return [Reply((self._complete(prompt),) * prompt.n) for prompt in prompts]

    def weigh(self, questions):
        return [ReplyProbabilities(problem="no odds") for _ in questions]

    def _complete(self, prompt):
        if prompt.request.messages[-1].role == "tool":
            return Completion(self.answer, (), TOKENS)
        return Completion("", (self.call,), TOKENS)


def classify(length, width):
    return ToolCall("classify_iris", {"sepal_length": length, "sepal_width": width})


def ask_about_a_setosa(model):
    exporter = InMemorySpanExporter()
    app = IrisApp(model, exporter)
    [outcome] = app.ask(app.flowers[:1])
    payload = read_payload(encode_spans(exporter.get_finished_spans()).SerializeToString())
    app.close()
    [turn] = assemble(payload.parts)
    return outcome, turn


def test_the_trace_holds_the_turn_and_a_request_that_replays_exactly():
    model = Scripted(classify(5.1, 3.5), "It is Iris setosa.")
    outcome, turn = ask_about_a_setosa(model)
    assert (turn.trace_id, turn.question) == (outcome.trace_id, outcome.question)
    assert (turn.answer, outcome.correct) == ("It is Iris setosa.", True)
    assert turn.tokens == turn.call_tokens == TOKENS
    assert turn.request == model.prompts[-1].request
    assert [tool.result["label"] for tool in turn.tools] == ["setosa"]


def test_the_classifier_runs_on_the_models_arguments_and_not_on_the_questions():
    outcome, turn = ask_about_a_setosa(Scripted(classify(7.9, 3.0), "Setosa or virginica."))
    assert turn.tools[0].result["label"] == "virginica"
    assert not outcome.correct


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (ToolCall("water", {}), "no tool named water"),
        (ToolCall("classify_iris", "5.1"), "wrong arguments"),
        (classify("long", None), "wrong arguments"),
        (ToolCall("typical_sepals", {"species": "rose"}), "wrong arguments"),
    ],
)
def test_a_bad_call_is_an_error_that_the_model_and_the_trace_both_get(call, cause):
    model = Scripted(call, "I cannot tell.")
    _, turn = ask_about_a_setosa(model)
    assert cause in turn.tools[0].error
    assert cause in model.prompts[-1].request.messages[-1].content


def test_a_model_that_cannot_reply_is_reported():
    model = Scripted(None, None)
    model.generate = lambda prompts: [Reply(problem="too long") for _ in prompts]
    with pytest.raises(SidecarError, match="too long"):
        ask_about_a_setosa(model)


def test_the_classifier_is_right_about_four_times_in_five():
    garden = IrisData()
    right = [
        garden.call(classify(*flower.measurements), flower.fold)["label"] == flower.species
        for flower in garden.flowers
    ]
    assert len(right) == 150
    assert 0.75 < sum(right) / 150 < 0.85


@pytest.mark.slow
def test_the_recorder_goes_on_from_where_its_file_ends(tmp_path):
    path, model = tmp_path / "iris.jsonl.xz", Scripted(classify(5.1, 3.5), "It is Iris setosa.")
    assert list(DemoRecorder(model).extend(path, 2)) == [2]
    start = read_recording(path)
    assert list(DemoRecorder(model).extend(path, 20)) == [17, 20]
    whole = read_recording(path)
    assert whole[:2] == start
    assert {len(recorded.evidence.samples) for recorded in whole} == {10}
    shipped = [recorded.outcome.question for recorded in read_recording()[:20]]
    assert [recorded.outcome.question for recorded in whole] == shipped
