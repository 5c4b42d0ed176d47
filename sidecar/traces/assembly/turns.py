"""Makes a turn of a thread."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.part import Call, Part, Reading, Said
from sidecar.domain.turn import Turn
from sidecar.domain.values import digest
from sidecar.traces.assembly.calls import Step
from sidecar.traces.assembly.conversation import Exchange, exchanges_in, prompt_of, request_of
from sidecar.traces.assembly.gaps import find_gaps
from sidecar.traces.assembly.question import question_of
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tools import list_tools
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.otlp.items import UNKNOWN_SERVICE

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_2000 = 946_684_800 * 10**9  # Earlier times are in another unit, or from an unset clock.


def turn_of_thread(tree: Tree, thread: Thread) -> Turn:
    parts = [part for step in thread.steps + thread.inner for part in step.parts]
    parts += [part for part, _ in thread.runs] + thread.others
    final = thread.steps[-1] if thread.steps else None
    span = final.span if final else parts[0]
    call = final.call if final else Call()
    readings = [part.reading for part in parts if part.reading]
    readings += [reading for _, reading in tree.above(span)]
    prompt = prompt_of(thread.steps) if final else ()
    request_model = call.request_model or _requested_earlier(thread, call)
    chooser = next((step for step in thread.steps if step.asks_for_tools), None)
    replied, exchanges = thread.replied, exchanges_in(prompt)
    request = _request(thread, prompt, exchanges, readings) if replied else None
    turn = Turn(
        id=digest(span.trace_id, span.id),
        service=span.service or UNKNOWN_SERVICE,
        time=_time(span),
        model=call.model or request_model,
        request_model=request_model,
        trace_id=span.trace_id,
        response_id=call.response_id if replied else None,
        session_id=next((each.session_id for each in readings if each.session_id), None),
        library=span.library,
        part_ids=tuple(sorted({part.id for part in parts})),
        replied=replied,
        question=question_of(tree, thread),
        answer=_answer(thread),
        tokens=_tokens(thread, final) if replied else None,
        call_tokens=_tokens(thread, chooser),
        tools=list_tools(tree, thread, exchanges),
        request=request,
        call_request=_call_request(chooser, call, prompt if request else ()),
    )
    return replace(turn, gaps=find_gaps(turn, thread, prompt))


def _time(span: Part) -> datetime | None:
    return _EPOCH + timedelta(microseconds=span.end // 1000) if span.end > _YEAR_2000 else None


def _requested_earlier(thread: Thread, final: Call) -> str | None:
    same_model = (step.call for step in thread.steps if step.call.model == final.model)
    return next((call.request_model for call in same_model if call.request_model), None)


def _answer(thread: Thread) -> str | None:
    if thread.replied and (reply := thread.steps[-1].call.reply) and reply.content is not None:
        return reply.content
    outer = (part.reading.answer for part in thread.others if part.reading)
    return next(filter(None, outer), None)


def _tokens(thread: Thread, step: Step | None) -> tuple[Token, ...] | None:
    """What the app stated outranks what the call's span holds, and that outranks an echo."""
    if step is None:
        return None
    found = [logprobs for owner, logprobs in thread.logprobs if owner is step]
    stated = [each.tokens for each in found if each.source != "echo"]
    return stated[-1] if stated else step.call.tokens or (found[0].tokens if found else None)


def _request(
    thread: Thread, prompt: tuple[Said, ...], exchanges: list[Exchange], readings: list[Reading]
) -> ChatRequest | None:
    call = thread.steps[-1].call
    restored = call.flaw == "server_history" and thread.steps[0].call.flaw is None
    if (call.flaw and not restored) or thread.lost_results:
        return None
    if call.seed is None and (seeds := [each.seed for each in readings if each.seed is not None]):
        call = replace(call, seed=seeds[0])
    return request_of(call, prompt, exchanges)


def _call_request(
    chooser: Step | None, final: Call, prompt: tuple[Said, ...]
) -> ChatRequest | None:
    if chooser is None or chooser.call.flaw:
        return None
    call = chooser.call
    if call.definitions == final.definitions and prompt[: len(call.messages)] == call.messages:
        return None
    return request_of(call, call.messages, exchanges_in(call.messages))
