"""Haystack: its own tracer's `haystack.*` attributes, and its messages in OpenInference's spans."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import read_finish, read_request, read_tokens, read_usage
from sidecar.traces.shapes.outputs import read_reply
from sidecar.traces.shapes.reprs import fields_of_repr
from sidecar.traces.shapes.steps import answer_in, question_in
from sidecar.traces.shapes.tools import error_text, retrieval, tool_run
from sidecar.traces.shapes.values import decode, first, mapping, name, sequence, structure

_AGENT = "haystack.agent.max_steps"
_STEP = "haystack.agent.step"
_LLM = "haystack.agent.step.llm."
_TOOL = "haystack.tool.name"
_COMPONENT = "haystack.component.type"
_PIPELINE = "haystack.pipeline.input_data"
_CONTENT = "set HAYSTACK_CONTENT_TRACING_ENABLED=true before haystack is imported"


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    if f"{_LLM}input" in attributes:
        return SpanFacts(call=_call(attributes[f"{_LLM}input"], attributes.get(f"{_LLM}output")))
    if _TOOL in attributes:
        return _tool(span)
    if _COMPONENT in attributes:
        return _component(span)
    if _AGENT in attributes:
        given = _sockets(attributes.get("haystack.agent.input"))
        output = _sockets(attributes.get("haystack.agent.output"))
        question = question_in(_messages(given.get("messages")))
        answer = answer_in(_messages(sequence(output.get("messages"))[-1:]))
        return SpanFacts(agent=True, name="agent", question=question, answer=answer)
    if _PIPELINE in attributes:
        inputs = _sockets(attributes[_PIPELINE]).values()
        return SpanFacts(links=True, question=next(filter(None, map(question_in, inputs)), None))
    return SpanFacts(links=True) if _STEP in attributes else None


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    """OpenInference leaves tool calls and their results out of a prompt, but its repr has them."""
    if reading.call is None or span.library != "openinference.instrumentation.haystack":
        return reading
    whole = _call(span.attributes.get("input.value"), span.attributes.get("output.value"))
    if whole.flaw or len(whole.messages) < max(len(reading.call.messages), 1):
        return reading
    call = replace(
        reading.call,
        messages=whole.messages,
        flaw=None,
        reply=whole.reply or reading.call.reply,
        finish=reading.call.finish or whole.finish,
        definitions=reading.call.definitions or whole.definitions,
    )
    return replace(reading, call=call)


def _sockets(value: Any) -> dict[str, Any]:
    """One value that JSON cannot hold, such as a streaming callback, makes a repr of them all."""
    return fields_of_repr(value) or mapping(structure(value))


def _fields(value: Any) -> dict[str, Any]:
    fields = mapping(value) or fields_of_repr(value)
    return {key.lstrip("_"): item for key, item in fields.items()}


def _tool(span: Span) -> SpanFacts:
    get = span.attributes.get
    output = get("haystack.agent.step.tool.output")
    if get("haystack.tool.error") and span.status_error is None:
        span = replace(span, status_error=error_text(mapping(structure(output)).get("error")))
    return SpanFacts(
        tool=tool_run(span, get(_TOOL), None, get("haystack.agent.step.tool.input"), output)
    )


def _component(span: Span) -> SpanFacts | None:
    get = span.attributes.get
    kind, called = str(get(_COMPONENT)), get("haystack.component.name")
    given, output = get("haystack.component.input"), get("haystack.component.output")
    # An app's own component has any class name, but the same sockets.
    if '"replies"' in str(get("haystack.component.output_spec")):
        return SpanFacts(call=_call(given, output))
    if not kind.endswith(("Retriever", "Ranker", "WebSearch")):
        return SpanFacts(links=True)
    query = _sockets(given).get("query")
    fields = mapping(structure(output))
    found = [_document(each) for each in sequence(fields.get("documents"))] if fields else output
    stage: Any = "reranker" if kind.endswith("Ranker") else "retriever"
    return SpanFacts(tool=retrieval(span, called, query and {"query": query}, found, stage))


def _document(document: Any) -> dict[str, Any]:
    return {key: value for key, value in mapping(document).items() if _is_shown(key, value)}


def _is_shown(key: str, value: Any) -> bool:
    return value is not None and key not in ("blob", "embedding", "sparse_embedding")


def _call(given: Any, output: Any) -> Call:
    request, cut = decode(given)
    request = fields_of_repr(given) or mapping(request)
    prompt = first(request, "messages", "prompt")
    tools = [each.get("data", each) for each in map(_fields, sequence(request.get("tools")))]
    messages = prompt if isinstance(prompt, str) else _messages(prompt)
    settings = mapping(request.get("generation_kwargs"))
    call = read_request(settings | {"messages": messages, "tools": tools})
    response, response_cut = decode(output)
    response = fields_of_repr(output) or response
    replies = sequence(mapping(response).get("replies"))[:1]
    # A generator of plain text lists what it knows of each reply apart.
    metas = sequence(mapping(response).get("meta")) or [_fields(r).get("meta") for r in replies]
    meta = mapping(next(iter(metas), None))
    reply = read_reply(_messages(replies) or replies[0]) if replies else None
    input_tokens, output_tokens = read_usage(meta.get("usage"))
    return replace(
        call,
        flaw="end_cut" if cut else None,
        reply=replace(reply, cut=True) if reply and response_cut else reply,
        finish=read_finish(meta.get("finish_reason")),
        tokens=read_tokens(meta.get("logprobs")),
        model=name(meta.get("model")),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
    )


def _messages(value: Any) -> list[dict[str, Any]]:
    return [
        {"role": each.get("role"), "content": list(map(_part, sequence(each.get("content"))))}
        for each in map(_fields, sequence(value))
        if each
    ]


def _part(value: Any) -> dict[str, Any]:
    """JSON has a part under the name of its kind, and a repr has its fields alone."""
    part = mapping(value)
    part = mapping(first(part, "tool_call", "tool_call_result")) or part
    if "tool_name" in part:
        return part | {"type": "tool_call", "name": part["tool_name"]}
    if "origin" in part:
        call_id = mapping(part["origin"]).get("id")
        return part | {"type": "tool_result", "id": call_id, "is_error": part.get("error")}
    if "image" in part or "base64_image" in part:
        return {"type": "image"}
    return {"type": "text" if "text" in part else "other", "text": part.get("text")}


CONVENTION = Convention(
    prefixes=("haystack.",),
    read_span=read_span,
    marks=(_AGENT, _STEP, f"{_LLM}input", _TOOL, _COMPONENT, _PIPELINE),
    amend=amend,
    libraries=(
        Library(
            name="Haystack",
            scopes=("haystack.",),
            content=_CONTENT,
            logprobs='pass generation_kwargs={"logprobs": True} to the generator',
            definitions="pass the tools to an Agent, or to the generator's run()",
            calls=_CONTENT,
        ),
    ),
)
