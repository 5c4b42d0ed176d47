"""OpenInference: spans typed by `openinference.span.kind`."""

import re
from typing import Any

from msgspec.structs import replace

from sidecar.domain.chat import Token
from sidecar.domain.parsed_span import Call, Logprobs, SpanFacts, ToolRun, TracedMessage
from sidecar.parsing.literals import parse_value
from sidecar.traces.convention import ADD_CLIENT, Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import (
    merge_calls,
    read_count,
    read_definitions,
    read_finish,
    read_request,
    read_response,
)
from sidecar.traces.shapes.flattened import flaw_of
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.outputs import Output, read_output, read_reply
from sidecar.traces.shapes.steps import read_run
from sidecar.traces.shapes.tools import retrieval, tool_run
from sidecar.traces.shapes.values import (
    decode,
    first,
    mapping,
    name,
    number,
    sequence,
    structure,
    text,
    unflatten,
)

_INPUTS = "llm.input_messages."
_OUTPUTS = "llm.output_messages."
# A chosen token in the repr of an OpenAI response. Alternatives have no `top_logprobs` after them.
_TOKEN_REPR = re.compile(
    r"""token'?[=:] ?('(?:[^'\\]|\\.){0,200}'|"(?:[^"\\]|\\.){0,200}"), """
    r"""'?bytes'?[=:] ?(?:\[[\d, ]{0,999}\]|None), '?logprob'?[=:] ?([^,]{1,30}), '?top_logprobs"""
)


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    kind = attributes.get("openinference.span.kind")
    if kind is None and not (span.dropped and unflatten(attributes, _INPUTS)):
        return None
    session = name(attributes.get("session.id"))
    match str(kind or "LLM").upper():
        case "LLM" if _calls_the_model(span):
            return SpanFacts(call=_call(span), session_id=session)
        case "TOOL" if "tool.name" in attributes or not span.name.startswith("handoff"):
            return SpanFacts(tool=_tool(span), session_id=session)
        case "RETRIEVER":
            documents = _documents(attributes, "retrieval.documents.")
            run = retrieval(span, None, attributes.get("input.value"), documents)
            return SpanFacts(tool=run, session_id=session)
        case "RERANKER":
            documents = _documents(attributes, "reranker.output_documents.")
            run = retrieval(span, None, attributes.get("reranker.query"), documents, "reranker")
            return SpanFacts(tool=run, session_id=session)
        # Guardrails AI makes the app's own model call inside its guard's span.
        case "GUARDRAIL" | "EVALUATOR" if "instrumentation.guardrails" not in span.library:
            return SpanFacts(check=True, session_id=session)
        case "AGENT" | "CHAIN" as step:
            return _step(span, session, agent=step == "AGENT")
    return None


def _calls_the_model(span: Span) -> bool:
    """LlamaIndex gives kind LLM to every method of a model, such as `predict`."""
    return "llama_index" not in span.library or span.name.endswith(("chat", "complete"))


def _call(span: Span) -> Call:
    attributes = span.attributes
    request, request_cut = decode(attributes.get("input.value"))
    response, response_cut = decode(attributes.get("output.value"))
    settings = mapping(structure(attributes.get("llm.invocation_parameters")))
    # Every string that is as long as a cut one was cut too.
    cut_key = "input.value" if request_cut else "output.value" if response_cut else None
    limit = len(attributes[cut_key]) if cut_key else None

    if request_cut or request is None:
        raw = read_request(settings)
    else:
        raw = read_request(
            settings | (request if isinstance(request, dict) else {"input": request})
        )
    if "created_at" in settings:  # These are copied from the response, model and all.
        raw = replace(raw, request_model=None)
    # The provider's own request keeps what flattening loses, such as a tool's error flag.
    is_providers = "model" in mapping(request) and any(said.content for said in raw.messages)
    call = raw if is_providers else merge_calls(_flattened_request(span, limit), raw)
    if failed := {said.tool_call_id for said in raw.messages if said.failed} - {None}:
        marked = (replace(s, failed=True) if s.tool_call_id in failed else s for s in call.messages)
        call = replace(call, messages=tuple(marked))
    call = merge_calls(call, _flattened_response(span, limit))

    answered = read_response(response)
    if response_cut:
        answered = Call(response_id=answered.response_id, response_cut=True)
    elif answered.reply is None and call.reply is None and isinstance(response, dict):
        answered = replace(answered, reply=read_reply(attributes["output.value"]))
    call = merge_calls(call, answered)
    if call.reply is None and call.finish == "stop" and span.name.lower() == "response":
        return replace(call, finish=None)  # The Responses API says "stop" after a tool call too.
    return call


def _flattened_request(span: Span, limit: int | None) -> Call:
    attributes = span.attributes
    inputs = unflatten(attributes, _INPUTS)
    roles = {index: fields.get("message.role") for index, fields in inputs.items()}
    messages = read_messages([_message(fields) for fields in inputs.values()])
    if not inputs and (prompt := _completion_prompt(attributes)):
        messages = (TracedMessage("user", prompt),)
    tools = unflatten(attributes, "llm.tools.").values()
    definitions, cut = read_definitions([fields.get("tool.json_schema") for fields in tools])
    return Call(
        messages=tuple(_mark_cut(said, limit) for said in messages) if limit else messages,
        flaw=flaw_of(span, roles, _INPUTS, _OUTPUTS),
        definitions=definitions,
        definitions_cut=cut,
    )


def _flattened_response(span: Span, limit: int | None) -> Call:
    attributes = span.attributes
    outputs = [_message(fields) for fields in unflatten(attributes, _OUTPUTS).values()]
    hosted, reply = read_output(outputs) if outputs else Output()
    model = name(attributes.get("llm.model_name"))
    # The OpenAI Agents instrumentor never sees the response of a Chat Completions call.
    requested = model if span.name == "generation" else None
    return Call(
        hosted=hosted,
        reply=_mark_cut(reply, limit) if reply else None,
        input_tokens=read_count(attributes, "llm.token_count.prompt"),
        output_tokens=read_count(attributes, "llm.token_count.completion"),
        finish=read_finish(attributes.get("llm.finish_reason")),
        model=model,
        request_model=name(attributes.get("llm.request.model_name")) or requested,
    )


def _completion_prompt(attributes: dict[str, Any]) -> str | None:
    prompts = sequence(attributes.get("llm.prompts"))
    return text(prompts[0] if prompts else attributes.get("llm.prompts.0.prompt.text"))


def _mark_cut(said: TracedMessage, limit: int | None) -> TracedMessage:
    return replace(said, cut=True) if len(said.content or "") == limit else said


def _message(fields: dict[str, Any]) -> dict[str, Any]:
    message = {"role": fields.get("message.role"), "content": fields.get("message.content")}
    if len(fields) == 2 and message["content"] is not None:
        return message
    if results := unflatten(fields, "function."):  # AutoGen
        parts = (mapping(structure(each.get(""))) for each in results.values())
        return {"role": "tool", "content": [part | {"type": "tool_result"} for part in parts]}
    blocks = [
        {"type": block.get("message_content.type"), "text": block.get("message_content.text")}
        for block in unflatten(fields, "message.contents.").values()
    ]
    calls = [
        {
            "id": call.get("tool_call.id"),
            "name": call.get("tool_call.function.name"),
            "arguments": call.get("tool_call.function.arguments"),
        }
        for call in unflatten(fields, "message.tool_calls.").values()
    ]
    call_id = fields.get("message.tool_call_id")
    shown = [block for block in blocks if block["type"] != "tool_use"]
    return {
        "role": "tool" if call_id else message["role"],
        "content": message["content"] or shown or message["content"],
        "tool_calls": calls,
        "tool_call_id": call_id,
        "name": fields.get("message.name"),
    }


def _tool(span: Span) -> ToolRun:
    attributes = span.attributes
    call_id = first(attributes, "tool.id", "tool_call.id")
    call_id = call_id or mapping(structure(attributes.get("metadata"))).get("lc_tool_call_id")
    arguments, output = attributes.get("input.value"), attributes.get("output.value")
    return tool_run(span, attributes.get("tool.name"), call_id, arguments, output)


def _documents(attributes: dict[str, Any], prefix: str) -> list[dict[str, Any]] | None:
    documents = [
        {key.removeprefix("document."): value for key, value in fields.items()}
        for fields in unflatten(attributes, prefix).values()
    ]
    if documents:
        return documents
    output = structure(attributes.get("output.value"))
    listed = output.get("documents") if isinstance(output, dict) else output
    usable = isinstance(listed, list) and all(isinstance(item, dict) for item in listed)
    return sequence(listed) if usable else None


def _step(span: Span, session: str | None, *, agent: bool) -> SpanFacts:
    get = span.attributes.get
    run = read_run(get("input.value"), get("output.value"), agent=agent)
    if agent:
        run = replace(run, name=name(get("agent.name")), model=name(get("llm.model_name")))
    return replace(run, session_id=session, logprobs=_echoed_logprobs(span, get("input.value")))


def _echoed_logprobs(span: Span, given: Any) -> tuple[Logprobs, ...]:
    """LlamaIndex agents show the raw response only in the repr of an event."""
    if not span.name.endswith("parse_agent_output"):
        return ()
    event = text(mapping(structure(given)).get("ev")) or ""
    tokens = tuple(
        Token(number(logprob), text(sequence(parse_value(f"[{token}]"))[0]))
        for token, logprob in _TOKEN_REPR.findall(event)
    )
    return (Logprobs(tokens=tokens, source="echo", time=span.link.end),) if tokens else ()


_UNHIDE = (
    "unset OPENINFERENCE_HIDE_INPUTS, OPENINFERENCE_HIDE_OUTPUTS and the other "
    "OPENINFERENCE_HIDE_* variables (or the hide_* fields of TraceConfig)"
)
_LOGPROBS = "ask the model for logprobs, and leave the raw response in output.value"
_RESPONSES = 'include=["message.output_text.logprobs"]'


def library(
    name: str, module: str, logprobs: str | None = None, definitions: str = _UNHIDE
) -> Library:
    """One with no advice on logprobs may see no model call, and needs the client's instrumentor."""
    path = module and f"instrumentation.{module}."
    return Library(
        name=f"OpenInference {name}".strip(),
        scopes=(f"openinference.{path}", f"@arizeai/openinference-{path}"),
        content=_UNHIDE,
        logprobs=logprobs or _LOGPROBS,
        definitions=definitions,
        calls=None if logprobs else ADD_CLIENT,
    )


CONVENTION = Convention(
    prefixes=("openinference.", "llm."),
    read_span=read_span,
    marks=("openinference.span.kind",),
    libraries=(
        library("", ""),
        library("for Agno", "agno", ADD_CLIENT),
        library(
            "for OpenAI",
            "openai",
            f"pass logprobs=True to the call (Responses API: {_RESPONSES}), and leave "
            "OPENINFERENCE_GENAI_SEMCONV_ONLY and OPENINFERENCE_HIDE_OUTPUTS unset",
        ),
        library("for LangChain", "langchain", "use ChatOpenAI(logprobs=True)"),
        library(
            "for OpenAI Agents",
            "openai_agents",
            "use the Responses API (the default) with ModelSettings(top_logprobs=1), or add "
            "openinference-instrumentation-openai",
            "use the Responses API (the default), or add openinference-instrumentation-openai",
        ),
        library(
            "for LlamaIndex",
            "llama_index",
            "use OpenAI(logprobs=True, top_logprobs=1), and add "
            "openinference-instrumentation-openai",
        ),
    ),
)
