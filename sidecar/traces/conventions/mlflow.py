"""MLflow Tracing: spans typed by `mlflow.spanType`. Every attribute's value is JSON text."""

from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.parsing.json_values import load_json
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import read_usage
from sidecar.traces.shapes.dumps import read_dumped_call
from sidecar.traces.shapes.steps import read_run
from sidecar.traces.shapes.tools import retrieval, tool_run
from sidecar.traces.shapes.values import mapping, name, structure

_TYPE = "mlflow.spanType"
_NOT_GIVEN = ("<openai.", "<anthropic.", "NOT_GIVEN")  # An argument that the app left out.


def read_span(span: Span) -> SpanFacts | None:
    get = span.attributes.get
    if (kind := _plain(get(_TYPE))) is None:
        return None
    given, output = _plain(get("mlflow.spanInputs")), _plain(get("mlflow.spanOutputs"))
    match kind:
        case "CHAT_MODEL" | "LLM" if "signature" not in span.attributes:  # Else a DSPy module
            return SpanFacts(call=_call(span, given, output))
        case "TOOL":
            call_id = _plain(get("tool_call_id"))
            is_wrapper = span.name.startswith("Tool.") or span.name.endswith(".__call__")
            called = (is_wrapper and _plain(get("name"))) or span.name
            return SpanFacts(tool=tool_run(span, called, call_id, given, output))
        case "RETRIEVER":
            return SpanFacts(tool=retrieval(span, span.name, given, output))
        case "RERANKER":
            return SpanFacts(tool=retrieval(span, span.name, given, output, "reranker"))
        case "GUARDRAIL" | "EVALUATOR":
            return SpanFacts(check=True)
        case "EMBEDDING" | "PARSER" | "MEMORY":
            return None
    return read_run(given, output, agent=kind == "AGENT")


def _call(span: Span, given: Any, output: Any) -> Call:
    get = span.attributes.get
    if request := mapping(structure(given)):
        given = {key: value for key, value in request.items() if not _is_left_out(value)}
    settings = {"tools": get("mlflow.chat.tools"), **mapping(structure(get("invocation_params")))}
    call = read_dumped_call(given, output, settings)
    # LangChain's response is put in OpenAI's shape, with a null finish reason.
    is_converted = call.finish == "broken" and _plain(get("mlflow.message.format")) == "langchain"
    input_tokens, output_tokens = read_usage(structure(get("mlflow.chat.tokenUsage")))
    return replace(
        call,
        finish=None if is_converted else call.finish,
        model=call.model or name(_plain(get("mlflow.llm.model"))),
        input_tokens=call.input_tokens or input_tokens,
        output_tokens=call.output_tokens or output_tokens,
    )


def _is_left_out(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(_NOT_GIVEN)


def _plain(value: Any) -> Any:
    """A string without its JSON quotes. Objects and lists stay text, which shows any cut."""
    if isinstance(value, str) and (value == "null" or value.startswith('"')):
        with suppress(InvalidInputError):
            return load_json(value)
    return value


CONVENTION = Convention(
    prefixes=("mlflow.span",),
    read_span=read_span,
    marks=(_TYPE,),
    rank=3,
    libraries=(
        Library(
            name="MLflow",
            scopes=("mlflow.",),
            content="let any processor in mlflow.tracing.configure(span_processors=...) keep the "
            "inputs and outputs of spans",
            logprobs="pass logprobs=True to the model",
            definitions="call the autolog() of the model's client, such as mlflow.openai.autolog()",
            calls="call the autolog() of the model's client, such as mlflow.openai.autolog()",
        ),
    ),
)
