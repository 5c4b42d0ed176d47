"""pydantic-ai follows the GenAI conventions, but gives structured output as a tool call."""

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts, TracedMessage
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import early_stop
from sidecar.traces.shapes.values import as_json

_OUTPUT_TOOL = "final_result"


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    call = reading.call
    if span.library != "pydantic-ai" or call is None or call.reply is None:
        return reading
    outputs = [each for each in call.reply.tool_calls if each.name.startswith(_OUTPUT_TOOL)]
    if not outputs:
        return reading
    value = outputs[0].arguments
    reply = TracedMessage("assistant", None if value is None else as_json(value))
    return replace(
        reading,
        call=replace(
            call, reply=reply, finish=early_stop(call.finish) or "stop", flaw="output_tool"
        ),
    )


CONVENTION = Convention(
    prefixes=("gen_ai.",),
    amend=amend,
    libraries=(
        Library(
            name="pydantic-ai",
            scopes=("pydantic-ai.",),
            content="use InstrumentationSettings(include_content=True)",
            logprobs="set openai_logprobs=True in the model settings, then call sidecar.sdk."
            'record_logprobs(result.response.provider_details["logprobs"]) in a span '
            "around the run",
            definitions="upgrade pydantic-ai to a release that sets gen_ai.tool.definitions",
        ),
    ),
)
