"""Says what a turn lacks, why, and how to make its library record it."""

from collections.abc import Sequence

from sidecar.domain.parsed_span import Call, Flaw, TracedMessage
from sidecar.domain.turn import Gap, Turn
from sidecar.traces.assembly.conversation import lacks_hosted_result, lacks_schema, rounds_in
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.convention import ADD_CLIENT, Library
from sidecar.traces.conventions import library_of

_COUNT_LIMIT = (
    "the span lost attributes to the count limit: raise OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT "
    "(128 by default) to 4096"
)
_LENGTH_LIMIT = (
    "an attribute was cut by a length limit: unset or raise OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT "
    "and OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT"
)
_FLAWS: dict[Flaw | None, str] = {
    "start_dropped": _COUNT_LIMIT,
    "end_dropped": _COUNT_LIMIT,
    "end_cut": _LENGTH_LIMIT,
    "server_history": "the provider holds the earlier messages: send the whole conversation in "
    "place of previous_response_id",
    "opaque_context": "the provider holds part of the prompt (a compacted history, or a stored "
    "prompt, item or cache): send that part as messages",
    "output_tool": "the reply is a call of an output tool, which is not replayed: use "
    "output_type=NativeOutput(...) or PromptedOutput(...)",
    "finishing_call": "the agent replies through a finishing call, which is not replayed",
}
_NO_FINAL_CALL = (
    "no span of a final model call came: instrument the model's client, flush spans before the "
    "app exits, and sample whole traces"
)
_MEDIA = "the prompt holds an image, sound or file, which is not kept and cannot be replayed"
_NO_CALL = (
    "the prompt has a tool's result without its call: wrap each turn in one parent span, so that "
    "its model calls share a trace"
)
_HOSTED = (
    "the provider ran a tool, and the response lacks its result: where the API offers that, ask "
    'for it, as with include=["file_search_call.results"]'
)
_NO_SCHEMA = (
    "the reply follows a JSON schema that was not recorded: trace the client with a library that "
    "records the whole request, such as OpenInference"
)
_NO_USER = "the prompt has no user message: send the question with the role user"


def find_missing_evidence(
    turn: Turn, thread: Thread, prompt: Sequence[TracedMessage]
) -> dict[Gap, str]:
    library = library_of(turn.library)
    if not thread.replied:
        error = thread.steps[-1].call.error if thread.steps else None
        reason = f"the model call failed: {error}" if error else _NO_FINAL_CALL
        if not thread.steps and library.calls:
            reason = _untraced(library)
        missing: list[Gap] = ["answer", "logprobs", "request", "tools"]
        return dict.fromkeys(missing if turn.question else ["question", *missing], reason)
    call = thread.steps[-1].call
    gaps: dict[Gap, str] = {}
    if turn.question is None:
        has_user = not prompt or any(said.role == "user" for said in prompt)
        gaps["question"] = _lost(call, library) if has_user or call.flaw else _NO_USER
    elif any(said.cut and said.content == turn.question for said in prompt):
        gaps["question"] = _LENGTH_LIMIT
    if call.reply and call.reply.cut:
        gaps["answer"] = _LENGTH_LIMIT
    elif turn.answer is None and call.reply and turn.question is not None:
        gaps["answer"] = f"the model's reply had no text, or else {_lost(call, library)}"
    elif turn.answer is None:
        gaps["answer"] = _lost(call, library)
    if turn.tokens is None:
        gaps["logprobs"] = _no_logprobs(call, library, turn.model)
    if turn.request is None:
        gaps["request"] = _no_request(thread, prompt, library)
    return gaps | _tool_gaps(turn, thread, prompt, library)


def _tool_gaps(
    turn: Turn, thread: Thread, prompt: Sequence[TracedMessage], library: Library
) -> dict[Gap, str]:
    call = thread.steps[-1].call
    gaps: dict[Gap, str] = {}
    states = {
        use.result_state
        for use in turn.tools
        if use.declared_probabilities is None and use.declared_scores is None
    }
    choosers = [step.call for step in thread.steps if step.asks_for_tools]
    # Without the prompt, only spans or statements of tools show what was called.
    accounted = bool(turn.tools) and sum(not use.retriever for use in turn.tools) >= len(choosers)
    if call.hosted and lacks_hosted_result(rounds_in(call.hosted)):
        gaps["tools"] = _HOSTED
    elif "cut" in states:
        gaps["tools"] = _FLAWS.get(call.flaw, _LENGTH_LIMIT)
    elif "hidden" in states and not call.flaw and any(said.content for said in prompt):
        gaps["tools"] = _no_result(library)
    elif "hidden" in states or not (prompt or accounted or _is_stated(turn)):
        gaps["tools"] = _lost(call, library)
    called = bool(choosers) or any(said.tool_calls and not said.hosted for said in prompt)
    if choosers and turn.call_tokens is None:
        gaps["call_logprobs"] = (
            "the tool call has no logprobs: where the model server gives them (OpenAI's does "
            "not), pass that response to sidecar.sdk.record_logprobs(response)"
        )
    calls = [step.call for step in thread.steps]
    if any(each.definitions_cut for each in calls):
        gaps["tool_definitions"] = _LENGTH_LIMIT
    elif called and not any(each.definitions for each in calls):
        gaps["tool_definitions"] = (call.flaw != "finishing_call" and _FLAWS.get(call.flaw)) or (
            f"{library.name} recorded no tool definitions: {library.definitions}"
        )
    return gaps


def _is_stated(turn: Turn) -> bool:
    """An agent's span gave the question and the answer, so content is on, and tools would show."""
    return turn.question is not None and turn.answer is not None and turn.partial_request is None


def _untraced(library: Library) -> str:
    return f"{library.name} traced no model call: {library.calls or ADD_CLIENT}"


def _lost(call: Call, library: Library) -> str:
    if call.flaw in ("start_dropped", "end_dropped", "end_cut"):
        return _FLAWS[call.flaw]
    return f"message content is off in {library.name}: {library.content}"


def _no_result(library: Library) -> str:
    return (
        f"{library.name} did not record a tool's result: return it to the model in a tool message "
        "of Chat Completions, or call sidecar.sdk.record_distribution(probabilities)"
    )


def _no_logprobs(call: Call, library: Library, model: str | None) -> str:
    if "claude" in (model or "").lower():
        return "Anthropic's models give no logprobs: configure a backend, and use semantic entropy"
    if call.flaw == "untraced":
        return _untraced(library)
    if call.flaw == "finishing_call":
        return "the reply is the argument of a finishing call, and has no logprobs of its own"
    if call.response_cut:
        return _LENGTH_LIMIT
    if call.flaw == "start_dropped":
        return _COUNT_LIMIT
    if call.reply is None or call.reply.content is None:
        return f"{_lost(call, library)}; and for logprobs, {library.logprobs}"
    return f"{library.name} recorded no logprobs: {library.logprobs}"


def _no_request(thread: Thread, prompt: Sequence[TracedMessage], library: Library) -> str:
    call = thread.steps[-1].call
    if call.flaw:
        return _FLAWS.get(call.flaw) or _untraced(library)
    if any(said.cut for said in prompt):
        return _LENGTH_LIMIT
    if lacks_hosted_result(rounds_in(prompt)):
        return _HOSTED
    if thread.lost_results:
        return _no_result(library)
    if any(said.media for said in prompt):
        return _MEDIA
    if not prompt and call.reply and call.reply.content:
        return f"{library.name} recorded the reply, but not the prompt"
    if not prompt or any(said.content is None and said.role != "assistant" for said in prompt):
        return _lost(call, library)
    if lacks_schema(call, prompt):
        return _NO_SCHEMA
    return _NO_CALL if any(said.role == "user" for said in prompt) else _NO_USER
