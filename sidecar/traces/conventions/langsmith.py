"""LangSmith's OTLP export: spans typed by `langsmith.span.kind`, with inputs and outputs whole."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.dumps import read_dumped_call
from sidecar.traces.shapes.steps import read_run
from sidecar.traces.shapes.tools import retrieval, tool_run
from sidecar.traces.shapes.values import mapping, structure

_KIND = "langsmith.span.kind"
_CONTENT = "unset LANGSMITH_HIDE_INPUTS and LANGSMITH_HIDE_OUTPUTS"


def read_span(span: Span) -> SpanFacts | None:
    get = span.attributes.get
    given, output = get("gen_ai.prompt"), get("gen_ai.completion")
    match get(_KIND):
        case "llm":
            # Hidden outputs are an empty object, which is no reply.
            return SpanFacts(call=read_dumped_call(given, None if output == "{}" else output, {}))
        case "tool":
            call_id = get("gen_ai.tool.call.id")
            return SpanFacts(tool=tool_run(span, span.name, call_id, given, _returned(output)))
        case "retriever":
            return SpanFacts(tool=retrieval(span, span.name, given, _returned(output)))
        case "chain":
            return read_run(given, output, agent=False)
    return None


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    """A prompt template's span has the operation `chat` too."""
    is_call = span.attributes.get(_KIND, "llm") == "llm"
    return reading if is_call or reading.call is None else replace(reading, call=None)


def _returned(output: Any) -> Any:
    """Whatever is not an object is recorded under `output`."""
    fields = mapping(structure(output))
    return fields["output"] if fields.keys() == {"output"} else output


CONVENTION = Convention(
    prefixes=("langsmith.",),
    read_span=read_span,
    marks=(_KIND,),
    amend=amend,
    rank=1,
    libraries=(
        Library(
            name="LangSmith",
            scopes=("langsmith.",),
            content=_CONTENT,
            logprobs="pass logprobs=True to the model",
            definitions=_CONTENT,
            calls="wrap the model's client with langsmith.wrappers, or mark the function that "
            'calls it with @traceable(run_type="llm")',
        ),
    ),
)
