"""Lists a turn's tools, from its messages, its tool spans and what the app declared."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.chat import ToolCall
from sidecar.domain.parsed_span import Declared, ToolRun, TracedMessage
from sidecar.domain.turn import ToolUse
from sidecar.parsing.literals import parse_value
from sidecar.traces.assembly.calls import LOOKBACK, ModelCall
from sidecar.traces.assembly.conversation import UNNAMED_TOOL, ToolExchange, exchanges_in
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tool_executions import ToolExecution, distinct_runs, is_same_tool
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.tools import error_text, fuller_error, state_of
from sidecar.traces.shapes.values import mapping


class ToolEntry(Struct):
    """One tool call, with what shows it."""

    use: ToolUse
    call_id: str | None = None
    run: ToolExecution | None = None
    exchange: ToolExchange | None = None


def list_tools(tree: Tree, thread: Thread, in_prompt: Sequence[ToolExchange]) -> list[ToolEntry]:
    """Those of the prompt learn which model call asked for them."""
    exchanges = list(in_prompt)
    _add_unlisted(exchanges, thread.steps + thread.inner)
    if len(exchanges) > len(in_prompt):
        _put_earliest_first(exchanges, len(in_prompt), thread)
    entries = [ToolEntry(use_of(each), _call_id(each), None, each) for each in exchanges]
    if runs := [(part, run) for part, run in thread.runs if not run.paused]:
        _add_runs(entries, distinct_runs(tree, runs))
    for part, declared in thread.declared:
        _declare(entries, (part.id, *tree.ancestors(part)), declared)
    for entry in entries:
        entry.use = _with_inner_scores(entry)
    return entries


def use_of(exchange: ToolExchange) -> ToolUse:
    call, said = exchange.call, exchange.result
    name = call.name if call else (said and said.name) or UNNAMED_TOOL
    arguments = call.arguments if call else None
    if said is None or said.content is None:
        return ToolUse(name, arguments, result_state="hidden")
    result = parse_value(said.content)
    if said.failed:
        return ToolUse(name, arguments, error=error_text(result))
    return ToolUse(name, arguments, result, result_state="cut" if said.cut else state_of(result))


def _call_id(exchange: ToolExchange) -> str | None:
    if exchange.call:
        return exchange.call.id
    return exchange.result.tool_call_id if exchange.result else None


def _add_unlisted(exchanges: list[ToolExchange], steps: list[ModelCall]) -> None:
    """Add the calls that the final prompt lacks: those of sub-agents, and hidden ones."""
    unclaimed = [each for each in exchanges if each.call]
    for position, step in enumerate(steps):
        for hosted in exchanges_in(step.call.hosted) if step.call.hosted else ():
            if hosted.call and _claim(unclaimed, hosted.call) is None:
                _add_hosted(exchanges, ToolExchange(hosted.call, hosted.result, step))
        if step.stopped and step is not steps[-1] and _is_retried(step, steps[position + 1]):
            continue  # What it began to ask for was never run.
        calls = step.call.reply.tool_calls if step.call.reply else ()
        for place, call in enumerate(calls):
            if listed := _claim(unclaimed, call):
                listed.step = step
            else:
                later_alike = sum(other.id == call.id for other in calls[place + 1 : LOOKBACK])
                result = _result_of(call, later_alike, steps[position + 1 :])
                exchanges.append(ToolExchange(call, result, step))


def _put_earliest_first(exchanges: list[ToolExchange], listed: int, thread: Thread) -> None:
    """After a hand-over, the prompt may lack what the agents before had called."""
    askers = [each.step for each in exchanges[:listed]] or thread.steps[:1]
    if askers[0]:
        began = askers[0].span.start
        exchanges.sort(key=lambda each: min(each.step.span.start, began) if each.step else began)


def _add_hosted(exchanges: list[ToolExchange], hosted: ToolExchange) -> None:
    """An earlier response may have asked for this call, and waited for a person's approval."""
    for each in exchanges[-LOOKBACK:] if _call_id(hosted) else ():
        if each.call == hosted.call:
            each.result = each.result or hosted.result
            return
    exchanges.append(hosted)


def _is_retried(step: ModelCall, following: ModelCall) -> bool:
    return step.sees_end and step.call.messages == following.call.messages


def _claim(unclaimed: list[ToolExchange], call: ToolCall) -> ToolExchange | None:
    """Take out the exchange that shows this call. Some servers give all calls of a tool one id."""
    best, best_fit = None, 0
    for place, each in enumerate(unclaimed):
        if each.call and each.call.name == call.name:
            same_id = bool(call.id) and each.call.id == call.id
            fit = 2 * same_id + (each.call.arguments == call.arguments)
            if fit > best_fit:
                best, best_fit = place, fit
        if best_fit == 3 or (best_fit and (not call.id or place >= LOOKBACK)):
            break
    return None if best is None else unclaimed.pop(best)


def _result_of(call: ToolCall, later_alike: int, later: list[ModelCall]) -> TracedMessage | None:
    """`later_alike` counts the calls after it in its reply that have its id."""
    for step in later if call.id else ():
        messages = step.call.messages
        found = (said for said in reversed(messages) if said.tool_call_id == call.id)
        if said := next(islice(found, later_alike, None), None):
            cut = said is messages[-1] and not step.sees_end
            return replace(said, cut=True) if cut else said
    return None


def _add_runs(entries: list[ToolEntry], runs: list[ToolExecution]) -> None:
    # Some servers repeat an id, and then only the arguments tell the calls apart.
    counts = Counter(entry.call_id for entry in entries)
    tests: tuple[Callable[[ToolEntry, ToolRun], bool], ...] = (
        lambda entry, run: _same_id(entry, run) and counts[run.call_id] == 1,
        lambda entry, run: run.name == entry.use.name and _same_arguments(entry.use, run),
        lambda entry, run: run.name == entry.use.name and _same_id(entry, run),
        _same_id,
        lambda entry, run: run.name == entry.use.name,
        lambda entry, run: is_same_tool(entry.use.name, run.name),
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
        entries.append(ToolEntry(_with_run(unseen, run.tool), run.tool.call_id, run))


def _same_id(entry: ToolEntry, run: ToolRun) -> bool:
    return run.call_id is not None and run.call_id == entry.call_id


def _with_inner_scores(entry: ToolEntry) -> ToolUse:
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
        error = fuller_error(error, use.error or use.result)
        return replace(use, result=None, error=error, result_state="whole")
    if run.result_state == "whole" or use.result_state == "hidden":
        return replace(use, result=run.result, result_state=run.result_state)
    return use


def _declare(entries: list[ToolEntry], span_ids: tuple[str, ...], declared: Declared) -> None:
    entry = _declared_entry(entries, span_ids, declared)
    if entry is None:
        retriever = declared.scores is not None
        name = declared.name or ("retrieval" if retriever else "tool")
        entry = ToolEntry(ToolUse(name, retriever=retriever))
        entries.append(entry)
    entry.use = replace(
        entry.use,
        declared_probabilities=declared.probabilities,
        declared_scores=declared.scores,
        declared_scale=declared.scale,
    )


def _declared_entry(
    entries: list[ToolEntry], span_ids: tuple[str, ...], declared: Declared
) -> ToolEntry | None:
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
