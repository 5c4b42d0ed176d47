"""DSPy: a module's fields are the question and the answer. OpenInference has its calls as reprs."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import ADD_CLIENT, Convention
from sidecar.traces.conventions.openinference import library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import read_request, read_response
from sidecar.traces.shapes.outputs import read_reply
from sidecar.traces.shapes.reprs import fields_of_repr
from sidecar.traces.shapes.steps import answer_in, is_short, question_in, text_of_fields
from sidecar.traces.shapes.values import mapping, sequence, structure

_SCOPE = "openinference.instrumentation.dspy"
# Fields that DSPy adds to those of the app's signature.
_ADDED = frozenset(
    {"history", "trajectory", "termination_reason", "reasoning", "rationale", "plan"}
    | {"tools", "turn_budget", "next_thought", "tool_calls"}
)


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    get = span.attributes.get
    if span.library != _SCOPE:
        is_module = "mlflow.spanInputs" in span.attributes and span.name.endswith(".forward")
        if is_module and not (reading.call or reading.tool):
            return _module(reading, get("mlflow.spanInputs"), get("mlflow.spanOutputs"))
        return reading
    given, output = get("input.value"), get("output.value")
    if reading.call:
        return replace(reading, call=_call(reading.call, mapping(structure(given)), output))
    if reading.tool:
        called = reading.tool.name.removesuffix(".__call__").removesuffix(".acall")
        return replace(reading, tool=replace(reading.tool, name=called))
    if not span.name.endswith("forward") or span.name.startswith("Predict("):
        return SpanFacts(links=True)
    return _module(reading, given, output)


def _module(reading: SpanFacts, given: Any, output: Any) -> SpanFacts:
    inputs, outputs = _own_fields(given), _own_fields(output)
    given_in_all = text_of_fields(inputs)
    return replace(
        reading,
        one_request=True,
        question=question_in(inputs) or (given_in_all if is_short(given_in_all) else None),
        answer=answer_in(outputs) or text_of_fields(outputs) or reading.answer,
    )


def _own_fields(value: Any) -> dict[str, Any]:
    fields = mapping(structure(value))
    fields = mapping(fields.get("input_args") or fields.get("kwargs")) or fields
    return {key: item for key, item in fields.items() if key not in _ADDED}


def _call(call: Call, given: dict[str, Any], output: Any) -> Call:
    if request := fields_of_repr(given.get("prompt")):
        asked = read_request(mapping(request.get("config")) | request)
        call = replace(asked, model=call.model, reply=call.reply)
    # The output is JSON: a repr, or a list of replies.
    said = next(iter(sequence(structure(f"[{output}]"))), None)
    if response := fields_of_repr(said):
        message = mapping(response.get("message")) or {"content": response.get("text")}
        answered = read_response(response | {"role": "assistant"} | message)
        return replace(
            call,
            reply=answered.reply,
            finish=answered.finish,
            response_id=answered.response_id,
            input_tokens=answered.input_tokens,
            output_tokens=answered.output_tokens,
        )
    if replies := sequence(said):
        reply = mapping(replies[0]) or {"text": replies[0]}
        return replace(call, reply=read_reply(reply | {"content": reply.get("text")}))
    return call


CONVENTION = Convention(
    prefixes=("openinference.",),
    amend=amend,
    libraries=(
        replace(library("for DSPy", "dspy", ADD_CLIENT), finishing_tools=("submit", "finish")),
    ),
)
