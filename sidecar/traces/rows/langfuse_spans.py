"""Restores a span that reached Langfuse from another tracing library.

Langfuse keeps its attributes in the observation's metadata, but for those that it took as the
input and the output. With these put back, the span is read under its own convention.
"""

from typing import Any

from sidecar.traces.otlp.items import Event
from sidecar.traces.shapes.values import mapping, sequence, structure

# By an attribute that marks a convention, where its input and its output were.
_PLACES = {
    "gcp.vertex.agent.invocation_id": (
        "gcp.vertex.agent.llm_request",
        "gcp.vertex.agent.llm_response",
    ),
    "mlflow.spanType": ("mlflow.spanInputs", "mlflow.spanOutputs"),
    "traceloop.entity.name": ("traceloop.entity.input", "traceloop.entity.output"),
    "openinference.span.kind": ("input.value", "output.value"),
}
_CUT_AT = 200


def section(metadata: dict[str, Any], key: str) -> dict[str, Any]:
    """Langfuse gives it as an object, as JSON text or under dotted keys, which its API may cut."""
    prefix = f"{key}."
    return mapping(structure(metadata.get(key))) or {
        name.removeprefix(prefix): value
        for name, value in metadata.items()
        if name.startswith(prefix) and not (isinstance(value, str) and len(value) == _CUT_AT)
    }


def restored(
    attributes: dict[str, Any], given: str | None, output: str | None, is_call: bool
) -> tuple[dict[str, Any], list[Event]] | None:
    """The span's attributes and events. None if Langfuse's own fields say as much."""
    if events := _message_events(given, output):
        return attributes, events
    if is_call and sequence(structure(given)):  # Messages, from whichever attribute had them.
        return None
    for mark, keys in _PLACES.items():
        if mark in attributes:
            texts = zip(keys, (given, output), strict=True)
            return attributes | {key: text for key, text in texts if text is not None}, []
    return None


def _message_events(given: str | None, output: str | None) -> list[Event]:
    """Of `gen_ai.choice`, Langfuse takes the attributes as the output."""
    choice = mapping(structure(output))
    if not isinstance(choice.get("message"), str):
        return []
    messages = map(mapping, sequence(structure(given)))
    said = [Event(f"gen_ai.{each.get('role')}.message", 0, each) for each in messages]
    return [*said, Event("gen_ai.choice", 0, choice)]
