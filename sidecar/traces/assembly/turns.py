"""Makes a turn of a thread."""

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import Call, ParsedSpan, TracedMessage
from sidecar.domain.turn import Turn
from sidecar.traces.assembly.agent_spans import own_spans
from sidecar.traces.assembly.calls import ModelCall
from sidecar.traces.assembly.conversation import (
    Round,
    exchanges_of,
    partial_request_of,
    prompt_of,
    request_of,
    rounds_in,
)
from sidecar.traces.assembly.missing_evidence import find_missing_evidence
from sidecar.traces.assembly.ordering import steps_of
from sidecar.traces.assembly.pauses import paused_calls, resumed_calls
from sidecar.traces.assembly.question import question_of
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tools import list_tools
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.otlp.items import UNKNOWN_SERVICE
from sidecar.traces.times import time_of


def parts_of(thread: Thread) -> list[ParsedSpan]:
    """That of its last call first."""
    calls = thread.steps[::-1] + thread.inner + thread.checks
    parts = [part for step in calls for part in step.parts]
    return parts + [part for part, _ in thread.runs] + thread.others


def turn_of_thread(tree: Tree, thread: Thread, parts: list[ParsedSpan]) -> Turn:
    final = thread.steps[-1] if thread.steps else None
    span = final.span if final else parts[0]
    call = final.call if final else Call()
    prompt = prompt_of(thread.steps) if final else ()
    request_model = call.request_model or _requested_earlier(thread, call)
    service, model = span.service or UNKNOWN_SERVICE, call.model or request_model
    chooser = next((step for step in thread.steps if step.asks_for_tools), None)
    replied, rounds, question = thread.replied, rounds_in(prompt), question_of(tree, thread)
    request = _request(tree, thread, prompt, rounds) if replied else None
    tools = list_tools(tree, thread, exchanges_of(rounds))
    turn = Turn(
        id=digest(span.trace_id, span.id),
        service=service,
        time=time_of(span.end),
        model=model,
        request_model=request_model,
        trace_id=span.trace_id,
        response_id=call.response_id if replied else None,
        library=span.library,
        part_ids=tuple(sorted({part.id for part in parts})),
        replied=replied,
        untraced_reply=call.flaw == "untraced",
        paused_calls=paused_calls(service, final) if final and not replied else (),
        resumed_calls=resumed_calls(service, final, rounds) if final else (),
        question=question,
        answer=_answer(tree, thread),
        tokens=_tokens(thread, final) if replied else None,
        call_tokens=_tokens(thread, chooser),
        tools=tuple(entry.use for entry in tools),
        steps=steps_of(tree, thread, rounds, tools, model),
        request=request,
        partial_request=None if request else _partial_request(thread, prompt, question),
        call_request=_call_request(chooser, call, prompt if request else ()),
    )
    return replace(turn, gaps=find_missing_evidence(turn, thread, prompt))


def _requested_earlier(thread: Thread, final: Call) -> str | None:
    same_model = (step.call for step in thread.steps if step.call.model == final.model)
    return next((call.request_model for call in same_model if call.request_model), None)


def _answer(tree: Tree, thread: Thread) -> str | None:
    if thread.replied and (reply := thread.steps[-1].call.reply) and reply.content is not None:
        return reply.content
    around = [part for part, _ in own_spans(tree, thread)] if thread.steps else thread.others
    return next(filter(None, (part.reading.answer for part in around if part.reading)), None)


def _tokens(thread: Thread, step: ModelCall | None) -> tuple[Token, ...] | None:
    """What the app stated outranks what the call's span holds, and that outranks an echo."""
    if step is None:
        return None
    found = [logprobs for owner, logprobs in thread.logprobs if owner is step]
    stated = [each.tokens for each in found if each.source != "echo"]
    return stated[-1] if stated else step.call.tokens or (found[0].tokens if found else None)


def _request(
    tree: Tree, thread: Thread, prompt: tuple[TracedMessage, ...], rounds: list[Round]
) -> ChatRequest | None:
    call = thread.steps[-1].call
    restored = call.flaw == "server_history" and thread.steps[0].call.flaw is None
    if (call.flaw and not restored) or thread.lost_results:
        return None
    above = tree.above(thread.steps[-1].span) if call.seed is None else ()
    if seeds := [reading.seed for _, reading in above if reading.seed is not None]:
        call = replace(call, seed=seeds[0])
    return request_of(call, prompt, rounds)


def _partial_request(
    thread: Thread, prompt: tuple[TracedMessage, ...], question: str | None
) -> ChatRequest | None:
    """Where the last prompt has lost its end, an earlier call of the turn may have its own."""
    if not thread.steps:
        return None
    best = max(reversed(thread.steps), key=lambda step: (step.sees_end, bool(step.call.messages)))
    offers = (step.call.definitions for step in reversed(thread.steps))
    call = replace(best.call, definitions=next(filter(None, offers), ()))
    return partial_request_of(call, prompt or call.messages, question)


def _call_request(
    chooser: ModelCall | None, final: Call, prompt: tuple[TracedMessage, ...]
) -> ChatRequest | None:
    if chooser is None or chooser.call.flaw:
        return None
    call = chooser.call
    offers = [(c.definitions, c.tool_choice, c.allowed_tools) for c in (call, final)]
    if offers[0] == offers[1] and prompt[: len(call.messages)] == call.messages:
        return None
    return request_of(call, call.messages, rounds_in(call.messages))
