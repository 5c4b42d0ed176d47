"""Guardrails and evaluators. Their model calls are steps of a turn, and never its answer."""

from msgspec.structs import replace

from sidecar.traces.assembly.calls import LOOKBACK, ModelCall, find_calls
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.timeline import Timeline
from sidecar.traces.assembly.tree import Tree


def split_guardrail_calls(tree: Tree) -> tuple[Tree, list[ModelCall]]:
    """The trace as if the checks had not been read, and the model calls that they made."""
    if not any(reading.check for _, reading in tree.readings):
        return tree, []
    checking = {
        part.id
        for part, reading in tree.readings
        if reading.check or any(outer.check for _, outer in tree.above(part))
    }
    return _without(tree, checking), find_calls(_without(tree, tree.parts.keys() - checking))


def attach_guardrail_calls(tree: Tree, threads: list[Thread], checks: list[ModelCall]) -> None:
    """To the turn whose reply a check quotes, or else the next to end, or else the last."""
    timeline = Timeline(tree, threads)
    for step in checks:
        span_id = next((s for s in timeline.outwards(step.span) if timeline.threads_under(s)), None)
        if span_id is None:
            continue
        ended = [thread for thread, _ in timeline.begun(span_id, step.span.start)]
        quoted = (thread for thread in ended[:LOOKBACK] if _is_about(step, thread))
        later = timeline.not_over(span_id, step.span.start)
        owner = next(quoted, None) or (later or timeline.threads_under(span_id)[-1:])[0]
        owner.checks.append(step)


def _without(tree: Tree, ids: set[str]) -> Tree:
    return Tree(replace(p, reading=None) if p.id in ids else p for p in tree.parts.values())


def _is_about(check: ModelCall, thread: Thread) -> bool:
    reply = thread.steps[-1].call.reply
    said = reply.content if reply else None
    last = check.call.messages[-1].content if check.call.messages else None
    return bool(said and last and said in last)
