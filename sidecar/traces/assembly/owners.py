"""Gives each call, tool run and statement of the app to the thread that it belongs to."""

from collections import defaultdict

from sidecar.domain.part import Logprobs, Part, ToolRun
from sidecar.traces.assembly.calls import CLOCK_SLACK, Step
from sidecar.traces.assembly.threads import LOOKBACK, Thread, find_threads
from sidecar.traces.assembly.tree import Tree


def share_out(tree: Tree, steps: list[Step]) -> list[Thread]:
    runs = [(part, reading.tool) for part, reading in tree.readings if reading.tool]
    hosts = {step.span.id: _outermost_tool(tree, step.span) for step in steps} if runs else {}
    if steps and all(hosts.get(step.span.id) for step in steps):
        # No model asked for the tools that enclose every call: they are the app's entry points.
        entries = {span_id for step in steps for span_id in tree.ancestors(step.span)}
        runs, hosts = [run for run in runs if run[0].id not in entries], {}
    threads = find_threads(tree, [step for step in steps if not hosts.get(step.span.id)])
    owners = _give_runs(tree, threads, runs)
    for step in steps:
        if owner := owners.get(hosts.get(step.span.id) or ""):
            owner.inner.append(step)
    for part, reading in tree.readings:
        if reading.declared:
            _give_declared(tree, threads, owners, part)
        for logprobs in reading.logprobs:
            _give_logprobs(tree, threads, part, logprobs)
    _give_enclosing(tree, threads)
    return threads or _unseen_reply(tree)


def _outermost_tool(tree: Tree, part: Part) -> str | None:
    return next((each.id for each, reading in reversed(tree.above(part)) if reading.tool), None)


def _give_runs(
    tree: Tree, threads: list[Thread], runs: list[tuple[Part, ToolRun]]
) -> dict[str, Thread]:
    owners: dict[str, Thread] = {}
    askers = _askers(threads) if runs else {}
    awaited = Thread()
    # Outer runs first: what runs inside a tool goes where that tool went.
    for part, run in sorted(runs, key=lambda pair: len(tree.ancestors(pair[0]))):
        owner = owners.get(_outermost_tool(tree, part) or "")
        if owner is None and (asked_by := askers.get(run.call_id or "")):
            owner = _next_reply(tree, asked_by, part, part.start) or asked_by[-1]
        if owner is None:
            owner = _next_reply(tree, threads, part, part.start, run)
        # What ran after the last reply had no part in it, unless a model asked for it.
        if owner is None and (run.call_id or not threads):
            owner = awaited
        if owner is not None:
            owners[part.id] = owner
    for part, run in runs:
        if part.id in owners:
            owners[part.id].runs.append((part, run))
    if awaited.runs:
        threads.append(awaited)
    return owners


def _askers(threads: list[Thread]) -> dict[str, list[Thread]]:
    """By call id, the threads that asked for it. Some servers reuse ids."""
    askers = defaultdict(list)
    for thread in threads:
        ids: set[str | None] = set()
        for step in thread.steps + thread.inner:
            recent = step.since_question if step.sees_end else ()
            ids.update(said.tool_call_id for said in recent)
            ids.update(call.id for call in (step.call.reply.tool_calls if step.call.reply else ()))
        for call_id in filter(None, ids):
            askers[call_id].append(thread)
    return askers


def _next_reply(
    tree: Tree, threads: list[Thread], part: Part, time: int, run: ToolRun | None = None
) -> Thread | None:
    """The closest thread whose reply had not been given at that time."""
    later = [
        thread
        for thread in threads
        if thread.steps and (not thread.replied or not 0 < thread.steps[-1].span.end < time)
    ]
    if len(later) <= 1:
        return later[0] if later else None

    def closeness(thread: Thread) -> tuple[int, bool, bool, int]:
        final = thread.steps[-1]
        after = final.span.start + CLOCK_SLACK >= time
        return tree.kinship(part, final.span), after, _mentions(thread, run), -final.span.end

    return max(later[:LOOKBACK], key=closeness)


def _mentions(thread: Thread, run: ToolRun | None) -> bool:
    """Whether the thread asked for this run, or its question is this retriever's query."""
    if run is None:
        return False
    if run.kind != "tool":
        return isinstance(run.arguments, str) and run.arguments in (thread.steps[-1].question or "")
    replies = [step.call.reply for step in thread.steps if step.call.reply]
    asked = [(call.name, call.arguments) for reply in replies for call in reply.tool_calls]
    return (run.name, run.arguments) in asked


def _give_declared(
    tree: Tree, threads: list[Thread], owners: dict[str, Thread], part: Part
) -> None:
    for declared in part.reading.declared if part.reading else ():
        owner = owners.get(part.id) or owners.get(_outermost_tool(tree, part) or "")
        enclosed = [each for each in threads if each.steps and _holds(tree, part, each.steps[-1])]
        owner = owner or _next_reply(tree, enclosed or threads, part, declared.time)
        if owner := owner or (enclosed[-1] if enclosed else None):
            owner.declared.append((part, declared))
            if not enclosed:
                owner.others.append(part)


def _give_logprobs(tree: Tree, threads: list[Thread], part: Part, logprobs: Logprobs) -> None:
    pairs = [(thread, step) for thread in threads for step in thread.steps]
    pairs = [pair for pair in pairs if _may_describe(logprobs, pair[1])]
    if logprobs.source != "echo" and not logprobs.response_id:
        if _outermost_tool(tree, part) or (part.reading and part.reading.tool):
            pairs = [pair for pair in pairs if _holds(tree, part, pair[1])]
        else:
            pairs = [pair for pair in pairs if _holds(tree, part, pair[1])] or pairs
    begun = [pair for pair in pairs if pair[1].span.start <= logprobs.time]
    if not begun:
        return
    # Stated as an attribute, it bears the span's last moment: a call's are the first choice's.
    stated_late = logprobs.source == "call" and logprobs.time == part.end
    thread, step = begun[0] if stated_late else max(begun, key=lambda pair: pair[1].span.start)
    thread.logprobs.append((step, logprobs))
    if not any(_holds(tree, part, each) for other in threads for each in other.steps):
        thread.others.append(part)


def _may_describe(logprobs: Logprobs, step: Step) -> bool:
    if logprobs.response_id and step.call.response_id:
        return logprobs.response_id == step.call.response_id
    if logprobs.source == "echo":
        spelled = "".join(token.text or "" for token in logprobs.tokens)
        return step.call.reply is not None and step.call.reply.content == spelled
    return not step.failed and step.asks_for_tools == (logprobs.source == "call")


def _holds(tree: Tree, part: Part, step: Step) -> bool:
    return part.id in tree.ancestors(step.span) or any(each is part for each in step.parts)


def _give_enclosing(tree: Tree, threads: list[Thread]) -> None:
    """An agent's span is part of a turn when no other turn lies under it."""
    enclosed: dict[str, list[Thread]] = defaultdict(list)
    for thread in threads:
        members = [step.span for step in thread.steps + thread.inner]
        members += [part for part, _ in thread.runs]
        for span_id in {span_id for part in members for span_id in tree.ancestors(part)}:
            enclosed[span_id].append(thread)
    for part, reading in tree.readings:
        if not reading.call and not reading.tool and len(enclosed.get(part.id, ())) == 1:
            enclosed[part.id][0].others.append(part)


def _unseen_reply(tree: Tree) -> list[Thread]:
    """An agent that answered, though no span of a model call or a tool has come."""
    answered = [part for part, reading in tree.readings if reading.question and reading.answer]
    return [Thread(others=answered[:1])] if answered else []
