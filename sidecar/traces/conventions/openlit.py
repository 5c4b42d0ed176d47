"""OpenLIT names the tools that a reply asked for on the call's span, even with content off."""

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.outputs import read_reply
from sidecar.traces.shapes.values import sequence, structure


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    names = attributes.get("gen_ai.tool.name")
    if not names or attributes.get("gen_ai.operation.name") != "chat":
        return None
    # Parallel calls are joined with commas.
    ids = dict(enumerate(_split(attributes.get("gen_ai.tool.call.id"))))
    arguments = dict(enumerate(sequence(structure(f"[{attributes.get('gen_ai.tool.args', '')}]"))))
    calls = [
        {"name": tool, "id": ids.get(index), "arguments": arguments.get(index)}
        for index, tool in enumerate(_split(names))
    ]
    return SpanFacts(call=Call(reply=read_reply({"tool_calls": calls})))


def _split(joined: object) -> list[str]:
    return [item.strip() for item in joined.split(",")] if isinstance(joined, str) else []


CONVENTION = Convention(
    prefixes=("gen_ai.",),
    read_span=read_span,
    marks=("gen_ai.tool.name",),
    rank=3,
    libraries=(
        Library(
            name="OpenLIT",
            scopes=("openlit.",),
            content="call openlit.init(capture_message_content=True)",
            definitions="send OTLP logs here as well as traces, since only its logs hold them",
        ),
    ),
)
