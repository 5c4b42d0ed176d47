"""CrewAI under OpenInference, which traces crews, agents and tools, but no model calls."""

import re
from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.convention import ADD_CLIENT, Convention
from sidecar.traces.conventions.openinference import library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.steps import answer_in, question_in
from sidecar.traces.shapes.values import mapping, name, sequence, structure, text

_SCOPE = "openinference.instrumentation.crewai"
_NAME_FOR_THE_MODEL = re.compile(r"Tool Name: (.+)")


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    if span.library != _SCOPE:
        return reading
    get = span.attributes.get
    if reading.tool and (shown := _NAME_FOR_THE_MODEL.match(str(get("tool.description")))):
        return replace(reading, tool=replace(reading.tool, name=name(shown[1]) or span.name))
    if reading.agent:
        messages = read_messages(mapping(structure(get("output.value"))).get("messages"))
        prompt = messages[:-1] if messages and messages[-1].role == "assistant" else messages
        return replace(reading, name=reading.name or name(get("graph.node.id")), prompt=prompt)
    if "crew_id" not in span.attributes:
        return reading
    output = structure(get("output.value"))
    tasks = mapping(output).get("tasks_output") or structure(get("crew_tasks"))
    question = question_in(structure(get("crew_inputs"))) or _first_task(tasks)
    return replace(reading, one_request=True, question=question, answer=answer_in(output))


def _first_task(tasks: Any) -> str | None:
    return next((text(mapping(task).get("description")) for task in sequence(tasks)), None)


CONVENTION = Convention(
    prefixes=("openinference.",),
    amend=amend,
    libraries=(library("for CrewAI", "crewai", definitions=ADD_CLIENT),),
)
