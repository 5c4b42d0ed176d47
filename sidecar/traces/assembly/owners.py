"""Gives each call, tool run and enclosing span to the thread that it belongs to."""

from collections import defaultdict
from itertools import pairwise

from sidecar.domain.parsed_span import ParsedSpan, ToolRun
from sidecar.traces.assembly.attached_evidence import attach_evidence
from sidecar.traces.assembly.calls import CLOCK_SLACK, ModelCall
from sidecar.traces.assembly.finishing import finish_calls
from sidecar.traces.assembly.teamwork import join_teamwork
from sidecar.traces.assembly.threads import Thread, find_threads
from sidecar.traces.assembly.timeline import Timeline
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.steps import question_in


def assign_to_threads(tree: Tree, steps: list[ModelCall], more_may_come: bool) -> list[Thread]:
    runs = [(part, reading.tool) for part, reading in tree.readings if reading.tool]
    runs = finish_calls(tree, steps, runs)
    hosts = {step.span.id: _outermost_tool(tree, step.span) for step in steps} if runs else {}
    if steps and all(hosts.get(step.span.id) for step in steps):
        # No model asked for the tools that enclose every call: they are the app's entry points.
        entries = {span_id for step in steps for span_id in tree.ancestors(step.span)}
        runs, hosts = [run for run in runs if run[0].id not in entries], {}
    outside = [step for step in steps if not hosts.get(step.span.id)]
    threads = join_teamwork(tree, find_threads(tree, outside, more_may_come))
    owners = _give_runs(tree, threads, runs)
    for step in steps:
        if owner := owners.get(hosts.get(step.span.id) or ""):
            owner.inner.append(step)
    if runs and len(threads) > 1:
        threads = _fold_rewrites(threads)
    attach_evidence(tree, threads, owners)
    _give_enclosing(tree, threads)
    return threads or _unseen_reply(tree)


def _outermost_tool(tree: Tree, part: ParsedSpan) -> str | None:
    return next((each.id for each, reading in reversed(tree.above(part)) if reading.tool), None)


def _give_runs(
    tree: Tree, threads: list[Thread], runs: list[tuple[ParsedSpan, ToolRun]]
) -> dict[str, Thread]:
    owners: dict[str, Thread] = {}
    askers = _askers(threads) if runs else {}
    timeline, awaited = Timeline(tree, threads), Thread()
    # Outer runs first: what runs inside a tool goes where that tool went.
    for part, run in sorted(runs, key=lambda pair: len(tree.ancestors(pair[0]))):
        owner = owners.get(_outermost_tool(tree, part) or "")
        asked_by = askers.get(run.call_id or "", [])
        if owner is None and len(asked_by) == 1:
            owner = asked_by[0]
        owner = owner or _next_reply(timeline, part, run)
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


def _next_reply(timeline: Timeline, part: ParsedSpan, run: ToolRun) -> Thread | None:
    """The closest thread whose reply had not been given when the run began."""
    for span_id in timeline.outwards(part):
        waiting = timeline.not_over(span_id, part.start)
        if len(waiting) > 1:
            began = part.start - CLOCK_SLACK
            waiting = [each for each in waiting if each.steps[-1].span.start >= began] or waiting
            return next((each for each in waiting if _mentions(each, run)), waiting[0])
        if waiting:
            return waiting[0]
    return None


def _mentions(thread: Thread, run: ToolRun) -> bool:
    """Whether the thread asked for this run, or its question is this retriever's query."""
    if run.kind != "tool":
        return isinstance(run.arguments, str) and run.arguments in (thread.steps[-1].question or "")
    replies = [step.call.reply for step in thread.steps if step.call.reply]
    asked = [(call.name, call.arguments) for reply in replies for call in reply.tool_calls]
    return (run.name, run.arguments) in asked


def _fold_rewrites(threads: list[Thread]) -> list[Thread]:
    """A reply that became the query of the next turn's retriever was not meant for the user."""
    kept = []
    for thread, following in pairwise(threads):
        reply = thread.steps[-1].call.reply if thread.replied and not thread.runs else None
        queries = [question_in(run.arguments) for _, run in following.runs if run.kind != "tool"]
        if reply and reply.content and reply.content.strip() in queries:
            following.inner += thread.steps + thread.inner
        else:
            kept.append(thread)
    return [*kept, threads[-1]]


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
    answered = [
        part for part, read in tree.readings if read.agent and read.question and read.answer
    ]
    return [Thread(others=answered[:1])] if answered else []
