"""A short cut for the usual trace, where there is only one turn to give anything to."""

from sidecar.domain.parsed_span import ParsedSpan, ToolRun
from sidecar.traces.assembly.attached_evidence import fits
from sidecar.traces.assembly.calls import ModelCall
from sidecar.traces.assembly.threads import Thread, find_threads
from sidecar.traces.assembly.tree import Tree


def lone_thread(
    tree: Tree, steps: list[ModelCall], runs: list[tuple[ParsedSpan, ToolRun]]
) -> Thread | None:
    """What `share_out` would find, if all calls and tools lie side by side and serve one turn."""
    if not steps:
        return None
    first, asked, others = steps[0].span, _asked_for(steps), []
    enclosing = tree.ancestors(first)
    own = {step.span.id: step for step in steps if len(step.parts) == 1}
    logprobs = []
    for part, reading in tree.readings:
        step = own.get(part.id)
        if reading.declared or part.log_index is not None or (reading.call and not step):
            return None
        if step or reading.tool:
            if (
                part.parent_id != first.parent_id
                or part.id == part.parent_id
                or part.id in enclosing
            ):
                return None
            if reading.tool and (not reading.tool.call_id or reading.tool.call_id not in asked):
                return None
        elif part.id in enclosing:
            others.append(part)
        for found in reading.logprobs:
            if step is None or found.time < part.start or not fits(found, step):
                return None
            logprobs.append((step, found))
    threads = find_threads(tree, steps, more_may_come=False)
    if len(threads) != 1 or threads[0].inner:
        return None
    return Thread(threads[0].steps, [], runs, [], logprobs, others)


def _asked_for(steps: list[ModelCall]) -> set[str | None]:
    return {call.id for step in steps if step.call.reply for call in step.call.reply.tool_calls}
