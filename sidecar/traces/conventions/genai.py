"""OpenTelemetry GenAI attributes, on spans and on the event that holds a call's details."""

from typing import Any

from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, Flaw, SpanFacts
from sidecar.traces.convention import Convention, Library
from sidecar.traces.otlp.items import Log, Span
from sidecar.traces.shapes.calls import read_count, read_definitions, read_finish, read_stop
from sidecar.traces.shapes.messages import read_messages, with_instructions
from sidecar.traces.shapes.options import holds_opaque_context, read_effort
from sidecar.traces.shapes.outputs import read_output
from sidecar.traces.shapes.steps import answer_in, question_in
from sidecar.traces.shapes.tools import retrieval, tool_run
from sidecar.traces.shapes.values import (
    decode,
    first,
    integer,
    mapping,
    name,
    number,
    sequence,
    structure,
)

DETAILS_EVENT = "gen_ai.client.inference.operation.details"

_CALLS = ("chat", "text_completion", "generate_content", "completion", "acompletion")
_AGENTS = ("invoke_agent", "invoke_workflow", "invoke_swarm", "invoke_graph")
_CHECKS = ("guardrail", "apply_guardrail", "evaluate", "evaluation")
_CALL_EVIDENCE = (
    "gen_ai.input.messages",
    "gen_ai.output.messages",
    "gen_ai.response.finish_reasons",
)
_FINISH_KEYS = (
    "gen_ai.response.finish_reasons",
    "gen_ai.response.finish_reason",
    "anthropic.message.stop_reason",
)
_INPUT_COUNTS = ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens")
_OUTPUT_COUNTS = ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens")
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
LATEST_CONTENT = (
    "set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    f"{_CAPTURE}=SPAN_ONLY (EVENT_ONLY also needs the logs sent here)"
)
_KERNEL = "SEMANTICKERNEL_EXPERIMENTAL_GENAI_ENABLE_OTEL_DIAGNOSTICS_SENSITIVE"
_UPGRADE = "use opentelemetry-instrumentation-genai-openai, which records tool definitions"


def read_span(span: Span) -> SpanFacts | None:
    attributes = span.attributes
    for event in span.events:
        if event.name == DETAILS_EVENT:
            attributes = event.attributes | attributes
    operation = attributes.get("gen_ai.operation.name") or _implied_operation(span, attributes)
    session = name(first(attributes, "gen_ai.conversation.id", "session.id"))
    if operation in _CALLS:
        return SpanFacts(call=_call(attributes, span.library), session_id=session)
    if operation == "execute_tool":
        run = tool_run(
            span,
            attributes.get("gen_ai.tool.name") or span.name.removeprefix("execute_tool "),
            attributes.get("gen_ai.tool.call.id"),
            first(attributes, "gen_ai.tool.call.arguments", "tool_arguments"),
            first(attributes, "gen_ai.tool.call.result", "tool_response"),
        )
        return SpanFacts(tool=run, session_id=session)
    if operation == "retrieval":
        run = retrieval(
            span,
            attributes.get("gen_ai.data_source.id"),
            attributes.get("gen_ai.retrieval.query.text"),
            attributes.get("gen_ai.retrieval.documents"),
        )
        return SpanFacts(tool=run, session_id=session)
    if operation in _CHECKS:
        return SpanFacts(check=True, session_id=session)
    if operation == "execute_event_loop_cycle":  # Strands
        return SpanFacts(links=True, session_id=session)
    if operation in _AGENTS:
        return replace(
            _agent(attributes), agent=operation != "invoke_workflow", links=True, session_id=session
        )
    return None


def _agent(attributes: dict[str, Any]) -> SpanFacts:
    get = attributes.get
    definitions, cut = read_definitions(get("gen_ai.tool.definitions"))
    return SpanFacts(
        name=name(get("gen_ai.agent.name")),
        question=question_in(structure(get("gen_ai.input.messages"))),
        answer=answer_in(structure(get("gen_ai.output.messages"))),
        model=name(get("gen_ai.request.model")),
        definitions=() if cut else definitions,
        seed=integer(get("gen_ai.request.seed")),
    )


def read_log(log: Log) -> SpanFacts | None:
    attributes = log.event.attributes
    operation = attributes.get("gen_ai.operation.name", "chat")
    if log.event.name != DETAILS_EVENT or operation not in _CALLS:
        return None
    if isinstance(log.body, dict):
        attributes = log.body | attributes
    session = name(attributes.get("gen_ai.conversation.id"))
    return SpanFacts(call=_call(attributes, log.library), session_id=session)


def _implied_operation(span: Span, attributes: dict[str, Any]) -> Any:
    """Older instrumentors name no operation, and an attribute limit can drop the name."""
    if "llm.request.type" in attributes:
        return attributes["llm.request.type"]
    if any(key in attributes for key in _CALL_EVIDENCE):
        return "chat"
    if "gen_ai.request.model" in attributes:
        return span.name.partition(" ")[0]
    return "execute_tool" if "gen_ai.tool.name" in attributes else None


def _call(attributes: dict[str, Any], library: str) -> Call:
    get = attributes.get
    inputs, inputs_cut = decode(get("gen_ai.input.messages"))
    instructions, instructions_cut = decode(get("gen_ai.system_instructions"))
    if isinstance(instructions, dict):  # A prompt that is itself JSON.
        instructions = get("gen_ai.system_instructions")
    messages = with_instructions(read_messages(inputs), instructions)
    if instructions_cut and messages:
        messages = (replace(messages[0], cut=True), *messages[1:])
    outputs, outputs_cut = decode(get("gen_ai.output.messages"))
    hosted, reply = read_output(outputs)
    definitions, definitions_cut = read_definitions(get("gen_ai.tool.definitions"))
    model, request_model = name(get("gen_ai.response.model")), name(get("gen_ai.request.model"))
    if library.startswith("openinference") and request_model == model:
        request_model = None  # It writes the response's model under both names.
    reason = first(attributes, *_FINISH_KEYS)
    if not reason and sequence(outputs):
        reason = mapping(outputs[-1 if hosted else 0]).get("finish_reason")
    return Call(
        messages=messages,
        flaw="end_cut" if inputs_cut else _held_by_provider(attributes, inputs),
        hosted=hosted,
        reply=replace(reply, cut=True) if reply and outputs_cut else reply,
        finish=read_finish(reason),
        error=name(get("error.type")),
        input_tokens=read_count(attributes, *_INPUT_COUNTS),
        output_tokens=read_count(attributes, *_OUTPUT_COUNTS),
        definitions=definitions,
        definitions_cut=definitions_cut,
        model=model,
        request_model=request_model,
        response_id=name(get("gen_ai.response.id")),
        temperature=number(get("gen_ai.request.temperature")),
        top_p=number(get("gen_ai.request.top_p")),
        max_tokens=integer(get("gen_ai.request.max_tokens")),
        seed=integer(get("gen_ai.request.seed")),
        stop=read_stop(get("gen_ai.request.stop_sequences")),
        json_output=get("gen_ai.output.type") == "json",
        reasoning_effort=read_effort(get("gen_ai.request.reasoning.level")),
    )


def _held_by_provider(attributes: dict[str, Any], inputs: Any) -> Flaw | None:
    written = attributes.get("gen_ai.input.messages")
    # One search of the text spares nearly every call a walk through its messages.
    if (not isinstance(written, str) or "compaction" in written) and holds_opaque_context(inputs):
        return "opaque_context"
    is_chained = inputs and attributes.get("gen_ai.request.previous_response.id")
    return "server_history" if is_chained else None


CONVENTION = Convention(
    prefixes=("gen_ai.",),
    read_span=read_span,
    read_log=read_log,
    rank=2,
    libraries=(
        Library(
            name="OpenTelemetry GenAI",
            scopes=("opentelemetry.instrumentation.genai.",),
            content=f"set {_CAPTURE}=SPAN_ONLY",
            definitions=f"set {_CAPTURE}=SPAN_ONLY",
        ),
        Library(
            name="OpenTelemetry GenAI utilities",
            scopes=("opentelemetry.util.genai.",),
            content=LATEST_CONTENT,
            definitions=_UPGRADE,
        ),
        Library(
            name="OpenTelemetry openai-v2",
            scopes=("opentelemetry.instrumentation.openai_v2.",),
            content=f"set {_CAPTURE}=true, and send OTLP logs here as well as traces",
            definitions=_UPGRADE,
        ),
        Library(
            name="Microsoft Agent Framework",
            scopes=("agent_framework.",),
            content="set ENABLE_SENSITIVE_DATA=true",
            definitions="set ENABLE_SENSITIVE_DATA=true",
        ),
        Library(
            name="Semantic Kernel",
            scopes=("semantic_kernel.",),
            content=f"set {_KERNEL}=true, and send OTLP logs here as well as traces",
            calls=f"set {_KERNEL}=true",
        ),
        Library(
            name="Strands Agents",
            scopes=("strands.",),
            content="leave the events of its spans in what is exported",
            definitions="set OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_tool_definitions",
        ),
        Library(
            name="OpenTelemetry for botocore",
            scopes=("opentelemetry.instrumentation.botocore.bedrock-runtime.",),
            content=f"set {_CAPTURE}=true, and send OTLP logs here as well as traces",
        ),
        Library(
            name="AutoGen",
            scopes=("autogen-core.",),
            content="add openinference-instrumentation-autogen-agentchat",
            calls="add openinference-instrumentation-autogen-agentchat",
        ),
        Library(
            name="the Anthropic client",
            scopes=("com.anthropic.sdk.",),
            content="set ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE=content",
            definitions="add openinference-instrumentation-anthropic, which records them",
        ),
    ),
)
