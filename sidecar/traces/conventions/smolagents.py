"""smolagents under OpenInference. A managed agent is its manager's tool, with no tool span."""

import re
from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.parsing.json_values import clean
from sidecar.traces.convention import ADD_CLIENT, Convention
from sidecar.traces.conventions.openinference import library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.tools import tool_run
from sidecar.traces.shapes.values import mapping, sequence, structure

_SCOPE = "openinference.instrumentation.smolagents"
_MANAGED = re.compile(r"You're a helpful agent named '(\w+)'.*?\nTask:\n(.*?)\n---\n", re.S)


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    if span.library != _SCOPE:
        return reading
    if reading.tool and (named := _named_arguments(span)):
        return replace(reading, tool=replace(reading.tool, arguments=named))
    if not reading.agent:
        return reading
    if managed := _MANAGED.match(reading.question or ""):
        return SpanFacts(
            tool=tool_run(span, managed[1], None, {"task": managed[2]}, reading.answer)
        )
    return replace(reading, one_request=True, name=span.name.removesuffix(".run"))


def _named_arguments(span: Span) -> dict[str, Any] | None:
    """An agent's code may pass arguments by position. The tool lists their names in order."""
    given = mapping(structure(span.attributes.get("input.value")))
    names = mapping(structure(span.attributes.get("tool.parameters")))
    positional = sequence(given.get("args"))
    if not 0 < len(positional) <= len(names):
        return None
    return mapping(clean(dict(zip(names, positional, strict=False)) | mapping(given.get("kwargs"))))


CONVENTION = Convention(
    prefixes=("openinference.",),
    amend=amend,
    libraries=(library("for smolagents", "smolagents", ADD_CLIENT),),
)
