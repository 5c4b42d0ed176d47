"""The Vercel AI SDK: `ai.*` attributes, and the provider metadata that version 7 can add."""

from typing import Any

from sidecar.domain.chat import Token
from sidecar.domain.parsed_span import Call, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import (
    read_count,
    read_definitions,
    read_finish,
    read_stop,
    read_tokens,
)
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.options import read_tool_choice
from sidecar.traces.shapes.outputs import Output, read_output
from sidecar.traces.shapes.steps import is_short, question_in
from sidecar.traces.shapes.tools import tool_run
from sidecar.traces.shapes.values import decode, first, integer, mapping, name, number, structure

_METADATA = "ai.response.providerMetadata"
_SESSION_KEYS = tuple(
    f"ai.telemetry.metadata.{key}" for key in ("sessionId", "session_id", "threadId")
)
_ROOTS = ("ai.generateText", "ai.streamText", "ai.generateObject", "ai.streamObject")
_CONTENT = "leave recordInputs and recordOutputs on in the call's telemetry settings"
_LOGPROBS = "pass providerOptions: { openai: { logprobs: true } }"


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    operation = attributes.get("ai.operationId")
    if not isinstance(operation, str):
        if _METADATA in attributes and attributes.get("gen_ai.operation.name") == "chat":
            tokens, cut = _logprobs(attributes)
            return SpanFacts(call=Call(tokens=tokens, response_cut=cut))
        return None
    session = name(first(attributes, *_SESSION_KEYS))
    if operation.endswith((".doGenerate", ".doStream")):
        return SpanFacts(call=_call(attributes), session_id=session)
    if operation == "ai.toolCall":
        run = tool_run(
            span,
            attributes.get("ai.toolCall.name"),
            attributes.get("ai.toolCall.id"),
            first(attributes, "ai.toolCall.args", "ai.toolCall.input"),
            first(attributes, "ai.toolCall.result", "ai.toolCall.output"),
        )
        return SpanFacts(tool=run, session_id=session)
    if operation in _ROOTS:
        prompt = attributes.get("ai.prompt")
        question = question_in(structure(prompt)) if is_short(prompt) else None
        called = name(attributes.get("ai.telemetry.functionId"))
        return SpanFacts(agent=True, name=called, question=question, session_id=session)
    return None


def _call(attributes: dict[str, Any]) -> Call:
    get = attributes.get
    inputs, inputs_cut = decode(get("ai.prompt.messages"))
    content = first(attributes, "ai.response.text", "ai.response.object")
    calls = structure(get("ai.response.toolCalls"))
    definitions, definitions_cut = read_definitions(get("ai.prompt.tools"))
    tokens, response_cut = _logprobs(attributes)
    tool_choice, allowed_tools = read_tool_choice(get("ai.prompt.toolChoice"))
    recorded = content is not None or calls
    hosted, reply = read_output({"content": content, "tool_calls": calls}) if recorded else Output()
    return Call(
        messages=read_messages(inputs),
        flaw="end_cut" if inputs_cut else None,
        hosted=hosted,
        reply=reply,
        input_tokens=read_count(attributes, "ai.usage.inputTokens", "ai.usage.promptTokens"),
        output_tokens=read_count(attributes, "ai.usage.outputTokens", "ai.usage.completionTokens"),
        finish=read_finish(get("ai.response.finishReason")),
        tokens=tokens,
        response_cut=response_cut,
        definitions=definitions,
        definitions_cut=definitions_cut,
        model=name(get("ai.response.model")),
        request_model=name(get("ai.model.id")),
        response_id=name(get("ai.response.id")),
        temperature=number(get("ai.settings.temperature")),
        top_p=number(get("ai.settings.topP")),
        max_tokens=integer(
            first(attributes, "ai.settings.maxOutputTokens", "ai.settings.maxTokens")
        ),
        seed=integer(get("ai.settings.seed")),
        stop=read_stop(get("ai.settings.stopSequences")),
        tool_choice=tool_choice,
        allowed_tools=allowed_tools,
    )


def _logprobs(attributes: dict[str, Any]) -> tuple[tuple[Token, ...] | None, bool]:
    metadata, cut = decode(attributes.get(_METADATA))
    if cut:
        return None, True
    found = (read_tokens(mapping(about).get("logprobs")) for about in mapping(metadata).values())
    return next(filter(None, found), None), False


CONVENTION = Convention(
    prefixes=("ai.",),
    read_span=read_span,
    marks=("ai.operationId", _METADATA),
    libraries=(
        Library(
            name="the Vercel AI SDK",
            scopes=("ai.",),
            content=_CONTENT,
            logprobs=_LOGPROBS,
            definitions=_CONTENT,
        ),
        Library(
            name="the Vercel AI SDK 7",
            scopes=("gen_ai.",),
            content=_CONTENT,
            logprobs=f"{_LOGPROBS}, and set providerMetadata: true on the @ai-sdk/otel integration",
            definitions=_CONTENT,
        ),
    ),
)
