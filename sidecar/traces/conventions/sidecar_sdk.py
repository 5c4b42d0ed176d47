"""The `sidecar.*` attributes that `sidecar.sdk` sets, on span events or on the span itself."""

from typing import Any, Literal

from sidecar.domain.part import Declared, Logprobs, Reading
from sidecar.traces.convention import Convention
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import pair_tokens
from sidecar.traces.shapes.values import mapping, name, number, sequence, structure

_SOURCES: tuple[Literal["answer", "call"], ...] = ("answer", "call")
_PROBABILITIES = "sidecar.tool.probabilities"
_SCORES = "sidecar.retrieval.scores"
_MARKERS = frozenset({"sidecar.answer.logprobs", "sidecar.call.logprobs", _PROBABILITIES, _SCORES})


def read_span(span: Span) -> Reading | None:
    if not span.events and span.attributes.keys().isdisjoint(_MARKERS):
        return None
    holders = [(event.attributes, event.time or span.link.end) for event in span.events]
    holders.append((span.attributes, span.link.end))
    logprobs = tuple(found for holder in holders for found in _logprobs(*holder))
    declared = tuple(found for holder in holders if (found := _declared(*holder)))
    return Reading(logprobs=logprobs, declared=declared) if logprobs or declared else None


def _logprobs(attributes: dict[str, Any], time: int) -> list[Logprobs]:
    response_id = name(attributes.get("sidecar.response.id"))
    found = []
    for source in _SOURCES:
        values = structure(attributes.get(f"sidecar.{source}.logprobs"))
        if tokens := pair_tokens(values, structure(attributes.get(f"sidecar.{source}.tokens"))):
            found.append(Logprobs(tokens=tokens, source=source, time=time, response_id=response_id))
    return found


def _declared(attributes: dict[str, Any], time: int) -> Declared | None:
    probabilities = _probabilities(attributes)
    scores = _numbers(structure(attributes.get(_SCORES)))
    if not probabilities and not scores:
        return None
    return Declared(
        time=time,
        name=name(attributes.get("sidecar.tool.name")),
        probabilities=probabilities or None,
        scores=scores or None,
        scale=name(attributes.get("sidecar.retrieval.scale")),
    )


def _probabilities(attributes: dict[str, Any]) -> dict[str, float]:
    given = structure(attributes.get(_PROBABILITIES))
    labels = list(mapping(given)) or sequence(structure(attributes.get("sidecar.tool.labels")))
    values = _numbers(list(mapping(given).values()) or given)
    names = [name(label) or "" for label in labels]
    if len(set(names)) != len(values) or len(names) != len(values):
        names = [str(index) for index in range(len(values))]
    return dict(zip(names, values, strict=True))


def _numbers(values: Any) -> tuple[float, ...]:
    """All of the values, or none if any is not a finite number."""
    numbers = tuple(found for value in sequence(values) if (found := number(value)) is not None)
    return numbers if len(numbers) == len(sequence(values)) else ()


CONVENTION = Convention(prefixes=("sidecar.",), read_span=read_span, rank=-1)
