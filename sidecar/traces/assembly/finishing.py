"""A finishing call, such as `final_answer`, is how some agents reply. It is no tool."""

from collections.abc import Collection

from msgspec.structs import replace

from sidecar.domain.chat import ToolCall
from sidecar.domain.parsed_span import ParsedSpan, ToolRun, TracedMessage
from sidecar.parsing.literals import parse_value
from sidecar.traces.assembly.calls import LOOKBACK, ModelCall
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.conventions import LIBRARIES, library_of
from sidecar.traces.shapes.calls import early_stop
from sidecar.traces.shapes.steps import text_of_fields

Runs = list[tuple[ParsedSpan, ToolRun]]

# Any other name may be a real tool's, unless a library of the trace reserves it.
_ALWAYS = "final_answer"
FINISHING_NAMES = frozenset({_ALWAYS, *(n for each in LIBRARIES for n in each.finishing_tools)})


def finish_calls(tree: Tree, steps: list[ModelCall], runs: Runs) -> Runs:
    """Make a reply of each finishing call in `steps`. Gives the runs of the real tools."""
    libraries = {part.library for part, _ in tree.readings}
    names = {_ALWAYS, *(name for each in libraries for name in library_of(each).finishing_tools)}
    if steps and (stated := _call_of_stated_answer(tree, steps[-1])):
        runs = [pair for pair in runs if not _is_run_of(pair[1], stated)]
        _reply_with(tree, steps[-1], text_of_fields(stated.arguments), {stated.name})
    for place, step in enumerate(steps):
        for call in step.call.reply.tool_calls if step.call.reply else ():
            if call.name in names and not _is_answered(call, steps[place + 1 : place + 2]):
                _reply_with(tree, step, text_of_fields(call.arguments), names)
    for part, run in runs:
        said = text_of_fields(run.arguments) if run.name in names and not run.error else None
        if said and (writer := _writer(tree, steps, part)):
            _reply_with(tree, writer, said, names)
            writer.handed_over = part.end
    return [(part, run) for part, run in runs if run.name not in names]


def _call_of_stated_answer(tree: Tree, last: ModelCall) -> ToolCall | None:
    """Whatever its name, a last call whose arguments are the agent's answer is a finishing call."""
    calls = last.call.reply.tool_calls if last.call.reply else ()
    for _, facts in tree.above(last.span) if calls else ():
        for call in calls if facts.answer else ():
            is_text = text_of_fields(call.arguments) == facts.answer
            if is_text or (call.arguments and call.arguments == parse_value(facts.answer)):
                return call if is_text else replace(call, arguments=facts.answer)
    return None


def _is_run_of(run: ToolRun, call: ToolCall) -> bool:
    return run.name == call.name and run.call_id in (None, call.id)


def _is_answered(call: ToolCall, following: list[ModelCall]) -> bool:
    """Whether the model was sent the call's result, and so went on."""
    ids = (said.tool_call_id for step in following for said in step.since_question)
    return call.id is not None and call.id in ids


def _writer(tree: Tree, steps: list[ModelCall], run: ParsedSpan) -> ModelCall | None:
    """The model call that wrote the code in which a finishing tool ran."""
    earlier = [step for step in steps if step.span.start <= run.start][-LOOKBACK:]
    closest = max(reversed(earlier), key=lambda step: tree.kinship(step.span, run), default=None)
    if closest is None or closest.asks_for_tools or closest.call.flaw == "finishing_call":
        return None
    return closest


def _reply_with(tree: Tree, step: ModelCall, said: str | None, names: Collection[str]) -> None:
    call = step.call
    finished = replace(
        call,
        messages=_with_earlier_replies(call.messages, names),
        reply=TracedMessage("assistant", said),
        finish=early_stop(call.finish) or "stop",
        tokens=None,
        flaw=call.flaw or "finishing_call",
    )
    step.take_in(finished, [])
    # Tools that were asked for beside the finishing call run after the model has spoken.
    if call.reply and len(call.reply.tool_calls) > 1:
        ends = (part.end for part, read in tree.above(step.span) if read.agent or read.one_request)
        step.handed_over = max(ends, default=0)


def _with_earlier_replies(
    messages: tuple[TracedMessage, ...], names: Collection[str]
) -> tuple[TracedMessage, ...]:
    """The history, with the finishing calls of earlier turns as the replies that they were."""
    kept: list[TracedMessage] = []
    finishing: set[str | None] = set()
    for said in messages:
        if len(said.tool_calls) == 1 and (call := said.tool_calls[0]).name in names:
            finishing.add(call.id)
            kept.append(TracedMessage("assistant", text_of_fields(call.arguments)))
        elif said.role != "tool" or said.tool_call_id not in finishing:
            kept.append(said)
    return tuple(kept)
