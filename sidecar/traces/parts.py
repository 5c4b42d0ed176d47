"""Runs the conventions over one span or log record."""

import math
from collections.abc import Callable
from functools import lru_cache

from msgspec.structs import replace

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.feedback import Evaluation
from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import ParsedSpan, SpanFacts
from sidecar.traces.conventions import CONVENTIONS
from sidecar.traces.identifiers import identifiers_in
from sidecar.traces.otlp.items import Event, Log, Span, bare
from sidecar.traces.shapes.calls import merge_calls
from sidecar.traces.shapes.tools import error_of
from sidecar.traces.shapes.values import fill, name, number, text

EVALUATION_EVENT = "gen_ai.evaluation.result"
MAX_EXPLANATION_LENGTH = 10_000

_SPAN_READERS = [each.read_span for each in CONVENTIONS if each.read_span]
_MARKS = frozenset(key for each in CONVENTIONS for key in each.marks or ())
_LOG_READERS = [each.read_log for each in CONVENTIONS if each.read_log]
_AMENDERS = [each.amend for each in CONVENTIONS if each.amend]


def part_of_span(span: Span) -> ParsedSpan:
    reading: SpanFacts | None = None
    unusual = span.events or span.dropped
    for read in _SPAN_READERS if unusual else _readers_of(_MARKS.intersection(span.attributes)):
        if found := read(span):
            reading = _merge(reading, found) if reading else found
    if reading is not None:
        for amend in _AMENDERS:
            reading = amend(span, reading)
    # Some libraries copy a session id onto every span, HTTP and database spans too.
    if reading is None or _says_nothing(reading, span):
        return bare(span.link, span.attributes, span.resource)
    if reading.call and (error := error_of(span, reading.call.finish in (None, "broken"))):
        reading = replace(reading, call=replace(reading.call, error=error))
    elif reading.agent or reading.check:
        called = reading.name or name(span.name)
        reading = replace(reading, name=called, error=reading.error or error_of(span))
    about = identifiers_in(span.attributes, span.resource.identifiers)
    return replace(
        span.link,
        service=span.resource.service,
        library=name(span.library),
        reading=reading,
        session_ids=about.session_ids,
        user_ids=about.user_ids,
        tags=about.tags,
        resource_tags=span.resource.identifiers.tags,
    )


def part_of_log(log: Log) -> ParsedSpan | None:
    reading = next(filter(None, (read(log) for read in _LOG_READERS)), None)
    if reading is None:
        return _ids_of_log(log)
    identity = digest(log.span_id, log.event.time, reading)
    about = identifiers_in(log.event.attributes, log.resource.identifiers)
    whole_call = reading.call and (reading.call.response_id or reading.call.request_model)
    if log.trace_id is None and not whole_call:
        raise InvalidInputError("it has no trace id, so it cannot be joined to its model call")
    return ParsedSpan(
        trace_id=log.trace_id or identity,
        id=identity,
        parent_id=log.span_id,
        root=log.trace_id is None,
        start=log.event.time,
        end=log.event.time,
        service=log.resource.service,
        library=name(log.library),
        reading=reading,
        log_index=log.index,
        session_ids=about.session_ids,
        user_ids=about.user_ids,
        tags=about.tags if reading.call else None,  # Elsewhere `prompt.id` names one message.
        resource_tags=log.resource.identifiers.tags,
    )


def _ids_of_log(log: Log) -> ParsedSpan | None:
    """All the ordinary log records of a trace that have the same ids give the same part."""
    about = identifiers_in(log.event.attributes, log.resource.identifiers)
    sessions, users = about.session_ids, about.user_ids
    if log.trace_id is None or not (sessions or users):
        return None
    return ParsedSpan(
        log.trace_id, digest(sessions, users), log_index=0, session_ids=sessions, user_ids=users
    )


def evaluation_of(event: Event, trace_id: str | None, span_id: str | None) -> Evaluation | None:
    """The judgement in an evaluation event; None if the evaluator itself failed."""
    get = event.attributes.get
    if get("error.type"):
        return None
    evaluation, response_id = name(get("gen_ai.evaluation.name")), name(get("gen_ai.response.id"))
    if evaluation is None or not (trace_id or response_id):
        raise InvalidInputError(
            "an evaluation needs gen_ai.evaluation.name, and a trace id or gen_ai.response.id"
        )
    given = get("gen_ai.evaluation.score.value")
    value = float(given) if isinstance(given, bool) else number(given)
    if value is None and "gen_ai.evaluation.score.value" in event.attributes:
        value = math.nan  # Refused later, by the evaluation's name.
    explanation = text(get("gen_ai.evaluation.explanation"))
    return Evaluation(
        name=evaluation,
        value=value,
        label=name(get("gen_ai.evaluation.score.label")),
        explanation=explanation and explanation[:MAX_EXPLANATION_LENGTH],
        trace_id=trace_id,
        span_id=span_id,
        response_id=response_id,
        time_ns=event.time,
        evaluator=name(get("gen_ai.evaluation.evaluator.type")),
    )


def _says_nothing(facts: SpanFacts, span: Span) -> bool:
    """A root has no span above it to link anything to."""
    return facts == SpanFacts(session_id=facts.session_id, links=facts.links and span.link.root)


@lru_cache(maxsize=256)
def _readers_of(marks: frozenset[str]) -> list[Callable[[Span], SpanFacts | None]]:
    return [
        each.read_span
        for each in CONVENTIONS
        if each.read_span and (each.marks is None or not marks.isdisjoint(each.marks))
    ]


def _merge(preferred: SpanFacts, other: SpanFacts) -> SpanFacts:
    if preferred == SpanFacts(logprobs=preferred.logprobs):
        return replace(other, logprobs=preferred.logprobs + other.logprobs)
    merged = replace(fill(preferred, other), logprobs=preferred.logprobs + other.logprobs)
    if preferred.call and other.call:
        return replace(merged, call=merge_calls(preferred.call, other.call))
    if preferred.tool and other.tool:
        better = other.tool if preferred.tool.result_state == "hidden" else preferred.tool
        return replace(merged, tool=fill(better, fill(preferred.tool, other.tool)))
    # A span is a call or a tool, as the preferred convention says.
    if merged.call and merged.tool:
        return replace(merged, call=preferred.call, tool=preferred.tool)
    return merged
