"""Requests and responses of model APIs, and the pieces of them that attributes hold."""

from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from sidecar.domain.chat import Token, ToolDefinition
from sidecar.domain.parsed_span import Call, Finish, Flaw, TracedMessage
from sidecar.domain.steps import EarlyStop
from sidecar.parsing.json_values import clean
from sidecar.traces.shapes import options
from sidecar.traces.shapes.messages import read_messages, with_instructions
from sidecar.traces.shapes.outputs import Output, read_items, read_output
from sidecar.traces.shapes.values import (
    MAX_NAME_LENGTH,
    decode,
    fill,
    first,
    integer,
    mapping,
    name,
    number,
    numbers_in,
    sequence,
    text,
)

# Words in the providers' reasons for stopping. The first that fits decides.
_FINISHES: tuple[tuple[Finish, tuple[str, ...]], ...] = (
    ("broken", ("error", "malformed", "abort", "cancel", "failed", "timeout", "insufficient")),
    ("length", ("length", "max_tokens", "max_output", "maxtokens", "context_window", "incomplete")),
    ("filtered", ("filter", "safety", "recitation", "blocklist", "prohibited", "spii")),
    ("filtered", ("guardrail", "refusal")),
    ("tools", ("tool_call", "tool-call", "tool_use", "function_call", "pause_turn")),
)
_INPUT_COUNTS = ("input_tokens", "prompt_tokens", "input", "inputTokens")
_OUTPUT_COUNTS = ("output_tokens", "completion_tokens", "output", "outputTokens")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema", "parameters_json_schema")
_LIMIT_KEYS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_output")
_MAX_CACHED_LENGTH = 50_000

Definitions = tuple[tuple[ToolDefinition, ...], bool]


def read_request(body: dict[str, Any]) -> Call:
    """A request to Chat Completions, Responses or Anthropic's Messages, or just its settings."""
    prompt = first(body, "messages", "input", "contents", "prompt")
    messages = (
        (TracedMessage("user", text(prompt)),) if isinstance(prompt, str) else read_messages(prompt)
    )
    definitions, cut = read_definitions(first(body, "tools", "functions"))
    tool_choice, allowed_tools = options.read_tool_choice(options.tool_choice_in(body))
    return Call(
        messages=with_instructions(messages, first(body, "system", "instructions")),
        flaw=_held_by_provider(body, prompt) if messages else None,
        definitions=definitions,
        definitions_cut=cut,
        request_model=name(first(body, "model", "model_name")),
        temperature=number(body.get("temperature")),
        top_p=number(body.get("top_p")),
        max_tokens=integer(first(body, *_LIMIT_KEYS)),
        seed=integer(body.get("seed")),
        stop=read_stop(first(body, "stop", "stop_sequences")),
        response_format=options.response_format_in(body),
        json_output=body.get("response_mime_type") == "application/json",
        tool_choice=tool_choice,
        allowed_tools=allowed_tools,
        reasoning_effort=options.effort_in(body),
    )


def _held_by_provider(body: dict[str, Any], prompt: Any) -> Flaw | None:
    if options.refers_to_stored_context(body) or options.holds_opaque_context(prompt):
        return "opaque_context"
    return "server_history" if first(body, "previous_response_id", "conversation") else None


def read_response(body: Any) -> Call:
    """A response of those APIs or of LangChain, or just its message."""
    if not isinstance(body, dict):
        return call_of(read_output(body))
    if "generations" in body:
        return _langchain_response(body)
    if choices := sequence(body.get("choices")):
        choice = mapping(choices[0])
        said = read_output(first(choice, "message", "text"))
        tokens, reason = read_tokens(choice.get("logprobs")), choice.get("finish_reason")
        if reason is None and "finish_reason" in choice:
            reason = "aborted"  # A stream's last chunk has the reason, and it never came.
    elif candidates := sequence(body.get("candidates")):  # Gemini
        best = mapping(candidates[0])
        said, tokens = read_output(best.get("content")), None
        reason = first(best, "finish_reason", "finishReason")
    elif "stopReason" in body:  # Bedrock's Converse
        said, tokens = read_output(mapping(body.get("output")).get("message")), None
        reason = body["stopReason"]
    elif output := sequence(body.get("output")):
        said, tokens, reason = read_items(output), _responses_tokens(output), _why_unfinished(body)
    else:
        said = read_output(body) if "role" in body else Output()
        tokens, reason = None, first(body, "stop_reason", "finish_reason")
    input_tokens, output_tokens = read_usage(first(body, "usage", "usage_metadata"))
    return Call(
        hosted=said.hosted,
        reply=said.reply,
        tokens=tokens,
        finish=read_finish(reason),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        model=name(body.get("model")),
        response_id=name(body.get("id")),
    )


def call_of(output: Output) -> Call:
    return Call(hosted=output.hosted, reply=output.reply)


def read_usage(usage: Any) -> tuple[int | None, int | None]:
    """The counts of input and output tokens in a provider's `usage`."""
    if not isinstance(usage, dict):
        return None, None
    return read_count(usage, *_INPUT_COUNTS), read_count(usage, *_OUTPUT_COUNTS)


def read_count(holder: dict[str, Any], *keys: str) -> int | None:
    count = integer(first(holder, *keys))
    return count if count is not None and count >= 0 else None


def read_tokens(value: Any) -> tuple[Token, ...] | None:
    """Logprobs as a list of tokens, under `content`, as a list of lists, or as parallel lists."""
    if isinstance(value, dict):
        if "token_logprobs" in value:
            return pair_tokens(value["token_logprobs"], value.get("tokens"))
        value = value.get("content")
    entries = sequence(value)
    if entries and isinstance(entries[0], list):
        entries = [entry for inner in entries for entry in sequence(inner)]
    tokens = tuple(
        Token(number(entry.get("logprob")), text(entry.get("token")))
        for entry in entries
        if isinstance(entry, dict)
    )
    return tokens or None


def pair_tokens(logprobs: Any, texts: Any) -> tuple[Token, ...] | None:
    numbers, texts = numbers_in(logprobs), sequence(texts)
    if len(texts) != len(numbers):
        return tuple(map(Token, numbers)) or None
    return tuple(map(Token, numbers, map(text, texts))) or None


def read_finish(reason: Any) -> Finish | None:
    if isinstance(reason, list):
        reason = reason[0] if reason else None
    if not reason or not isinstance(reason, str):
        return None
    return _finish_named(reason[:MAX_NAME_LENGTH])


def early_stop(finish: Finish | None) -> EarlyStop | None:
    return None if finish in ("tools", "stop", None) else finish


@lru_cache(maxsize=256)
def _finish_named(reason: str) -> Finish:
    reason = reason.lower()
    return next((kind for kind, words in _FINISHES if any(w in reason for w in words)), "stop")


def read_stop(value: Any) -> tuple[str, ...]:
    if not value:
        return ()
    return tuple(filter(None, map(text, value if isinstance(value, list) else [value])))


def read_definitions(value: Any) -> Definitions:
    """The tools on offer, and whether any was cut. Both the list and its items may be JSON text."""
    if not value:
        return (), False
    if isinstance(value, str):
        read = _cached_definitions if len(value) < _MAX_CACHED_LENGTH else _definitions_in
        return read(value)
    if isinstance(value, list):
        found = [read_definitions(item) for item in value]
        return tuple(each for some, _ in found for each in some), any(cut for _, cut in found)
    tool = mapping(mapping(value).get("function")) or mapping(value)
    if (tool_name := name(tool.get("name"))) is None:
        return (), False
    schema, cut = decode(first(tool, *_SCHEMA_KEYS))
    if mapping(schema).keys() == {"json"}:  # Bedrock
        schema = schema["json"]
    parameters = None if cut else clean(mapping(schema)) or None
    strict = tool.get("strict") is True
    description, read_only = text(tool.get("description")), _read_only(tool)
    return (ToolDefinition(tool_name, description, parameters, strict, read_only),), cut


def _read_only(tool: dict[str, Any]) -> bool | None:
    hints = mapping(tool.get("annotations"))
    if isinstance(read_only := first(hints, "readOnlyHint", "read_only_hint"), bool):
        return read_only
    # MCP gives this hint a meaning only for a tool that writes.
    return False if first(hints, "destructiveHint", "destructive_hint") is True else None


def merge_calls(preferred: Call, other: Call) -> Call:
    """Two views of one call. Messages, reply and tools each come whole from the better view."""
    prompt = max(preferred, other, key=_prompt_quality)
    offer = max(
        preferred, other, key=lambda call: (bool(call.definitions), not call.definitions_cut)
    )
    answered = max(preferred, other, key=_output_quality)
    return replace(
        fill(preferred, other),
        messages=prompt.messages,
        flaw=_merged_flaw(prompt, other if prompt is preferred else preferred),
        hosted=answered.hosted,
        reply=answered.reply,
        # Some libraries write "stop" whatever the response says.
        finish=other.finish if early_stop(other.finish) else preferred.finish or other.finish,
        definitions=offer.definitions,
        definitions_cut=offer.definitions_cut,
    )


def _merged_flaw(prompt: Call, other: Call) -> Flaw | None:
    """A view that does not know of the provider's share is whole only if it shows more."""
    is_held = other.flaw in ("server_history", "opaque_context")
    if not prompt.messages or (is_held and len(prompt.messages) <= len(other.messages)):
        return prompt.flaw or other.flaw
    return prompt.flaw


def _prompt_quality(call: Call) -> tuple[bool, bool, bool]:
    has_text = any(said.content for said in call.messages)
    has_end = bool(call.messages) and call.flaw not in ("end_dropped", "end_cut")
    whole = call.flaw != "start_dropped" and not any(said.cut for said in call.messages)
    return has_end, has_text, has_end and whole


def _output_quality(call: Call) -> tuple[int, ...]:
    if (reply := call.reply) is None:
        return (-1,)
    # A view that lacks the provider's own calls may list them as calls of the app's tools.
    hosted = sum(1 + len(said.tool_calls) for said in call.hosted)
    has_ids = any(each.id for each in reply.tool_calls)
    said = bool(reply.content or reply.tool_calls)
    return said, not reply.cut, hosted, has_ids, len(reply.tool_calls)


def _definitions_in(source: str) -> Definitions:
    value, cut = decode(source)
    definitions, inner_cut = ((), False) if isinstance(value, str) else read_definitions(value)
    if cut and definitions:
        definitions = (*definitions[:-1], ToolDefinition(definitions[-1].name))
    return definitions, cut or inner_cut


# An app offers the same tools in call after call.
_cached_definitions = lru_cache(maxsize=256)(_definitions_in)


def _why_unfinished(response: dict[str, Any]) -> Any:
    """The Responses API gives a status, which for a finished response says nothing of tools."""
    status = response.get("status") or mapping(response["output"][-1]).get("status")
    if status == "incomplete":
        return mapping(response.get("incomplete_details")).get("reason") or status
    return "aborted" if status in ("failed", "cancelled", "in_progress") else None


def _responses_tokens(output: list[Any]) -> tuple[Token, ...] | None:
    messages = [item for item in map(mapping, output) if item.get("type") == "message"]
    blocks = sequence(messages[-1].get("content")) if messages else []
    return read_tokens([sequence(mapping(block).get("logprobs")) for block in blocks])


def _langchain_response(body: dict[str, Any]) -> Call:
    generation = body["generations"]
    while isinstance(generation, list) and generation:
        generation = generation[0]
    generation = mapping(generation)
    message = mapping(generation.get("message"))
    about = {
        **mapping(mapping(message.get("kwargs")).get("response_metadata")),
        **mapping(body.get("llm_output")),
        **mapping(generation.get("generation_info")),
    }
    usage = mapping(message.get("kwargs")).get("usage_metadata") or about.get("token_usage")
    input_tokens, output_tokens = read_usage(usage)
    reason = mapping(about.get("incomplete_details")).get("reason")
    return replace(
        call_of(read_output(message or generation.get("text"))),
        tokens=read_tokens(about.get("logprobs")),
        finish=read_finish(reason or first(about, "finish_reason", "stop_reason", "done_reason")),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        model=name(about.get("model_name")),
        response_id=name(about.get("id")),
    )
