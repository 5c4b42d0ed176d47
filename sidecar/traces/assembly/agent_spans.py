"""Uses what the span of an agent or a chain says: one question went in, and one answer came out."""

from bisect import bisect_left

from msgspec.structs import replace

from sidecar.domain.ids import digest
from sidecar.domain.parsed_span import Call, ParsedSpan, SpanFacts, TracedMessage
from sidecar.parsing.literals import parse_value
from sidecar.traces.assembly.calls import CLOCK_SLACK, ModelCall
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.conventions import library_of


def with_logged_answers(tree: Tree) -> Tree:
    """An agent's answer may come as a log record in its span. The last one counts."""
    logged = {
        part.parent_id: facts.answer
        for part, facts in tree.readings
        if facts.answer and part.log_index is not None
    }
    if not logged:
        return tree
    return Tree(
        replace(part, reading=replace(part.reading, answer=logged[part.id]))
        if part.reading and part.id in logged
        else part
        for part in tree.parts.values()
    )


def add_untraced_calls(tree: Tree, steps: list[ModelCall], more_may_come: bool) -> list[ModelCall]:
    """An agent that answered, with no model call traced while it ran, gets one that replies."""
    answered = [pair for pair in tree.readings if pair[1].answer and _is_agent(*pair)]
    if not answered:
        return steps
    starts, added = sorted(step.span.start for step in steps), []
    prompts = _prompts_of_lone_workers(tree)
    has_tools = any(facts.tool for _, facts in tree.readings)
    for part, facts in answered:
        if bisect_left(starts, part.start - CLOCK_SLACK) < bisect_left(starts, part.end + 1):
            continue
        if any(_is_agent(*outer) and outer[1].answer for outer in tree.above(part)):
            continue
        # An unknown library's call would have ended, and come, before the tools that it asked for.
        library = library_of(part.library)
        if library.calls or not more_may_come or (has_tools and not library.scopes):
            added.append(
                _untraced_call(
                    part, replace(facts, prompt=facts.prompt or prompts.get(part.id, ()))
                )
            )
    return sorted([*steps, *added], key=lambda step: step.span.start) if added else steps


def lend_definitions(tree: Tree, steps: list[ModelCall]) -> None:
    """Some libraries list the tools on the agent's span alone."""
    for step in steps if any(facts.definitions for _, facts in tree.readings) else ():
        agent = next((facts for _, facts in tree.above(step.span) if facts.agent), None)
        if agent and not step.call.definitions:
            step.call = replace(step.call, definitions=agent.definitions)


def adopt_answer(tree: Tree, thread: Thread) -> None:
    """Let the agent's answer stand for a reply that is missing, or that holds it among markup."""
    found = next(((p, f) for p, f in own_spans(tree, thread) if f.answer), None)
    if found is None:
        return
    (part, facts), last = found, thread.steps[-1]
    if not thread.replied:
        returned = (run.result for _, run in thread.runs[-1:])
        if _is_agent(part, facts) and parse_value(facts.answer) in returned:
            thread.steps.append(_untraced_call(part, facts, last.call))  # A tool's own words.
    elif _is_truer(facts, last.call.reply):
        last.take_in(replace(last.call, reply=TracedMessage("assistant", facts.answer)), [])


def own_spans(tree: Tree, thread: Thread) -> list[tuple[ParsedSpan, SpanFacts]]:
    """The spans around a turn's last call that hold no other turn, outermost first."""
    if not thread.steps or not thread.others:
        return []
    own = {part.id for part in thread.others}
    return [pair for pair in reversed(tree.above(thread.steps[-1].span)) if pair[0].id in own]


def _is_truer(facts: SpanFacts, reply: TracedMessage | None) -> bool:
    if reply is None or reply.content is None:
        return True
    said, stated = reply.content.strip(), (facts.answer or "").strip()
    if said.startswith(stated):  # The same, or cut by a length limit.
        return False
    if facts.one_request:
        return True
    return facts.agent and stated in said and isinstance(parse_value(said), str)


def _is_agent(part: ParsedSpan, facts: SpanFacts) -> bool:
    return (facts.agent or facts.one_request) and part.log_index is None


def _prompts_of_lone_workers(tree: Tree) -> dict[str | None, tuple[TracedMessage, ...]]:
    """By span, the prompt of the agent inside it, where one agent did all the work."""
    prompts: dict[str | None, tuple[TracedMessage, ...]] = {}
    for part, facts in tree.readings:
        if facts.prompt:
            prompts[part.parent_id] = () if part.parent_id in prompts else facts.prompt
    return prompts


def _untraced_call(agent: ParsedSpan, facts: SpanFacts, before: Call | None = None) -> ModelCall:
    asked = (TracedMessage("user", facts.question),) if facts.question else ()
    call = replace(
        before or Call(messages=facts.prompt or asked, model=facts.model),
        reply=TracedMessage("assistant", facts.answer),
        flaw="untraced",
        finish="stop",
        tokens=None,
        input_tokens=None,
        output_tokens=None,
    )
    span = replace(
        agent, id=digest(agent.id), parent_id=agent.id, root=False, start=agent.end, reading=None
    )
    return ModelCall(call, span, [])
