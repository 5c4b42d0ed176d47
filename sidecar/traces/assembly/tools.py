"""Lists a turn's tools, from its messages, its tool spans and what the app declared."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import ToolCall
from sidecar.domain.literals import parse_value
from sidecar.domain.part import Declared, Said, ToolRun
from sidecar.domain.turn import ToolUse
from sidecar.traces.assembly.calls import LOOKBACK, Step
from sidecar.traces.assembly.conversation import UNNAMED_TOOL, Exchange
from sidecar.traces.assembly.runs import Run, distinct_runs
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.tools import error_text, state_of
from sidecar.traces.shapes.values import mapping


class _Entry(Struct):
    use: ToolUse
    call_id: str | None = None
    run: Run | None = None


def list_tools(tree: Tree, thread: Thread, in_prompt: Sequence[Exchange]) -> tuple[ToolUse, ...]:
    exchanges = list(in_prompt)
    _add_unlisted(exchanges, thread.steps + thread.inner)
    entries = [_Entry(use_of(each), _call_id(each)) for each in exchanges]
    if thread.runs:
        _add_runs(entries, distinct_runs(tree, thread.runs))
    for part, declared in thread.declared:
        _declare(entries, (part.id, *tree.ancestors(part)), declared)
    return tuple(map(_with_inner_scores, entries))


def use_of(exchange: Exchange) -> ToolUse:
    call, said = exchange.call, exchange.result
    name = call.name if call else (said and said.name) or UNNAMED_TOOL
    arguments = call.arguments if call else None
    if said is None or said.content is None:
        return ToolUse(name, arguments, result_state="hidden")
    if said.failed:
        return ToolUse(name, arguments, error=error_text(said.content))
    result = parse_value(said.content)
    return ToolUse(name, arguments, result, result_state="cut" if said.cut else state_of(result))


def _call_id(exchange: Exchange) -> str | None:
    if exchange.call:
        return exchange.call.id
    return exchange.result.tool_call_id if exchange.result else None


def _add_unlisted(exchanges: list[Exchange], steps: list[Step]) -> None:
    """Add the calls that the final prompt lacks: those of sub-agents, and hidden ones."""
    unclaimed = [each.call for each in exchanges if each.call]
    for position, step in enumerate(steps):
        for call in step.call.reply.tool_calls if step.call.reply else ():
            for listed in unclaimed:
                if _is_same(listed, call):
                    unclaimed.remove(listed)
                    break
            else:
                exchanges.append(Exchange(call, _result_of(call, steps[position + 1 :])))


def _is_same(a: ToolCall, b: ToolCall) -> bool:
    return a.name == b.name and (bool(a.id and a.id == b.id) or a.arguments == b.arguments)


def _result_of(call: ToolCall, later: list[Step]) -> Said | None:
    for step in later:
        messages = step.call.messages
        for said in reversed(messages):
            if call.id and said.tool_call_id == call.id:
                cut = said is messages[-1] and not step.sees_end
                return replace(said, cut=True) if cut else said
    return None


def _add_runs(entries: list[_Entry], runs: list[Run]) -> None:
    tests: tuple[Callable[[_Entry, ToolRun], bool], ...] = (
        lambda entry, run: run.call_id is not None and run.call_id == entry.call_id,
        lambda entry, run: run.name == entry.use.name and _same_arguments(entry.use, run),
        lambda entry, run: run.name == entry.use.name,
    )
    for test in tests:
        free, unmatched = [entry for entry in entries if entry.run is None], []
        for run in runs:
            place = next(
                (i for i, each in enumerate(free[:LOOKBACK]) if test(each, run.tool)), None
            )
            if place is None:
                unmatched.append(run)
            else:
                entry = free.pop(place)
                entry.use, entry.run = _with_run(entry.use, run.tool), run
        if not (runs := unmatched):
            return
    for run in runs:
        unseen = ToolUse(run.tool.name, result_state="hidden")
        entries.append(_Entry(_with_run(unseen, run.tool), run.tool.call_id, run))


def _with_inner_scores(entry: _Entry) -> ToolUse:
    if entry.run is None or entry.run.scores is None or _is_declared(entry.use):
        return entry.use
    return replace(entry.use, declared_scores=entry.run.scores)


def _is_declared(use: ToolUse) -> bool:
    return use.declared_probabilities is not None or use.declared_scores is not None


def _same_arguments(use: ToolUse, run: ToolRun) -> bool:
    """A tool span may hold a lone argument bare."""
    return run.arguments == use.arguments or [run.arguments] == list(
        mapping(use.arguments).values()
    )


def _with_run(use: ToolUse, run: ToolRun) -> ToolUse:
    """The span has the tool's own output; the prompt has what the app made of it."""
    use = replace(
        use,
        name=run.name if use.name == UNNAMED_TOOL else use.name,
        arguments=run.arguments if use.arguments is None else use.arguments,
        retriever=run.kind != "tool",
    )
    if error := run.error or use.error:
        return replace(use, result=None, error=error, result_state="whole")
    if run.result_state == "whole" or use.result_state == "hidden":
        return replace(use, result=run.result, result_state=run.result_state)
    return use


def _declare(entries: list[_Entry], span_ids: tuple[str, ...], declared: Declared) -> None:
    entry = _declared_entry(entries, span_ids, declared)
    if entry is None:
        retriever = declared.scores is not None
        name = declared.name or ("retrieval" if retriever else "tool")
        entry = _Entry(ToolUse(name, retriever=retriever))
        entries.append(entry)
    entry.use = replace(
        entry.use,
        declared_probabilities=declared.probabilities,
        declared_scores=declared.scores,
        declared_scale=declared.scale,
    )


def _declared_entry(
    entries: list[_Entry], span_ids: tuple[str, ...], declared: Declared
) -> _Entry | None:
    free = [entry for entry in entries if not _is_declared(entry.use)]
    named = [entry for entry in free if entry.use.name == declared.name]
    for span_id in span_ids:
        for entry in named or free:
            if entry.run and span_id in entry.run.span_ids:
                return entry
    if declared.name:
        return next(iter(named), None)
    retrievers = [entry for entry in free if entry.use.retriever]
    if declared.scores is not None and retrievers:
        return retrievers[0]
    tools = [entry for entry in free if not entry.use.retriever]
    return tools[0] if len({entry.use.name for entry in tools}) == 1 else None
