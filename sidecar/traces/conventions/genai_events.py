"""The older OpenTelemetry GenAI form: one event for each message, as a log record or on a span."""

from typing import Any

from sidecar.domain.parsed_span import Call, SpanFacts, TracedMessage
from sidecar.traces.convention import Convention
from sidecar.traces.otlp.items import Event, Log, Span
from sidecar.traces.shapes.calls import call_of, merge_calls, read_finish, read_tokens
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.outputs import read_output
from sidecar.traces.shapes.steps import answer_in, question_in
from sidecar.traces.shapes.values import integer, mapping, structure

_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_RESULT = "gen_ai.tool.message"
_BOTOCORE = "opentelemetry.instrumentation.botocore"
_CHOICE = "gen_ai.choice"


def read_log(log: Log) -> SpanFacts | None:
    body = mapping(structure(log.body))
    # botocore logs each result again, with its status, in the user message that follows.
    if log.event.name == _RESULT and log.library.startswith(_BOTOCORE) and "content" in body:
        return None
    call = _read_event(log.event.name, body)
    return SpanFacts(call=call) if call else None


def read_span(span: Span) -> SpanFacts | None:
    operation = span.attributes.get("gen_ai.operation.name", "chat")
    if span.events and str(operation).startswith("invoke_"):
        return _agent(span)
    if not span.events or operation != "chat":
        return None
    calls = [call for event in span.events if (call := _read_event(event.name, _body(event)))]
    if not calls:
        return None
    prompt = Call(messages=tuple(said for call in calls for said in call.messages))
    return SpanFacts(call=merge_calls(prompt, calls[-1]))


def _agent(span: Span) -> SpanFacts:
    last = {event.name: event for event in span.events}
    asked, choice = last.get("gen_ai.user.message"), last.get(_CHOICE)
    said = choice and choice.attributes.get("message")
    return SpanFacts(
        question=question_in([_body(asked) | {"role": "user"}]) if asked else None,
        answer=answer_in(said) if isinstance(said, str) else None,
    )


def _body(event: Event) -> dict[str, Any]:
    attributes = event.attributes
    if "gen_ai.event.content" in attributes:
        return mapping(structure(attributes["gen_ai.event.content"]))
    return {key: structure(value) for key, value in attributes.items()}


def _read_event(event: str, body: dict[str, Any]) -> Call | None:
    if event in _ROLES:
        return Call(messages=read_messages([{**body, "role": _ROLES[event]}]))
    if event == _CHOICE and not integer(body.get("index")):
        message = body.get("message")
        hosted, reply = read_output({"content": message} if isinstance(message, list) else message)
        return Call(
            hosted=hosted,
            reply=reply or TracedMessage("assistant"),
            finish=read_finish(body.get("finish_reason")),
            tokens=read_tokens(body.get("logprobs")),
        )
    if event == "gen_ai.content.prompt":
        return Call(messages=read_messages(body.get("gen_ai.prompt")))
    if event == "gen_ai.content.completion":
        return call_of(read_output(body.get("gen_ai.completion")))
    return None


CONVENTION = Convention(
    prefixes=("gen_ai.",), read_span=read_span, marks=(), read_log=read_log, rank=3
)
