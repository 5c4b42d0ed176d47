"""The `sidecar.*` attributes that `sidecar.sdk` sets, on span events or on the span itself."""

from collections.abc import Iterator
from typing import Any, Literal

from sidecar.domain.parsed_span import Declared, Logprobs, SpanFacts
from sidecar.traces.convention import Convention
from sidecar.traces.otlp.items import Event, Span
from sidecar.traces.shapes.calls import pair_tokens
from sidecar.traces.shapes.values import mapping, name, number, sequence, structure

_LOGPROBS: dict[Literal["answer", "call"], tuple[str, str]] = {
    "answer": ("sidecar.answer.logprobs", "sidecar.answer.tokens"),
    "call": ("sidecar.call.logprobs", "sidecar.call.tokens"),
}
_PROBABILITIES = "sidecar.tool.probabilities"
_SCORES = "sidecar.retrieval.scores"
_MARKERS = frozenset({*(values for values, _ in _LOGPROBS.values()), _PROBABILITIES, _SCORES})


def read_span(span: Span) -> SpanFacts | None:
    if not span.events and span.attributes.keys().isdisjoint(_MARKERS):
        return None
    logprobs: list[Logprobs] = []
    declared: list[Declared] = []
    for event in (*span.events, Event(span.name, span.link.end, span.attributes)):
        attributes, time = event.attributes, event.time or span.link.end
        logprobs += _logprobs(attributes, time)
        if found := _declared(attributes, time):
            declared.append(found)
    if not logprobs and not declared:
        return None
    return SpanFacts(logprobs=tuple(logprobs), declared=tuple(declared))


def _logprobs(attributes: dict[str, Any], time: int) -> Iterator[Logprobs]:
    for source, (values, texts) in _LOGPROBS.items():
        if values in attributes and (
            tokens := pair_tokens(structure(attributes[values]), structure(attributes.get(texts)))
        ):
            response_id = name(attributes.get("sidecar.response.id"))
            yield Logprobs(tokens=tokens, source=source, time=time, response_id=response_id)


def _declared(attributes: dict[str, Any], time: int) -> Declared | None:
    if _PROBABILITIES not in attributes and _SCORES not in attributes:
        return None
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


CONVENTION = Convention(prefixes=("sidecar.",), read_span=read_span, marks=_MARKERS, rank=-1)
