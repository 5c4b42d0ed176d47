"""Chains model calls into threads: the calls that serve one turn of the user."""

from bisect import bisect, bisect_left

from msgspec import Struct

from sidecar.domain.chat import ToolCall
from sidecar.domain.parsed_span import Declared, Logprobs, ParsedSpan, ToolRun, TracedMessage
from sidecar.traces.assembly.calls import CLOCK_SLACK, LOOKBACK, ModelCall
from sidecar.traces.assembly.tree import Tree


class Thread(Struct):
    steps: list[ModelCall] = []
    inner: list[ModelCall] = []  # The calls of its sub-agents.
    runs: list[tuple[ParsedSpan, ToolRun]] = []
    declared: list[tuple[ParsedSpan, Declared]] = []
    logprobs: list[tuple[ModelCall, Logprobs]] = []
    others: list[ParsedSpan] = []  # Spans that enclose it alone, or that say something about it.
    checks: list[ModelCall] = []  # The calls of guardrails and evaluators.

    @property
    def replied(self) -> bool:
        if not self.steps:
            return False
        last = self.steps[-1]
        return not (last.asks_for_tools or last.failed or last.awaited)

    @property
    def lost_results(self) -> bool:
        """The last prompt, as traced, only repeats the one that led to tool calls."""
        if len(self.steps) < 2 or not self.steps[-2].asks_for_tools:
            return False
        prompt = self.steps[-1].call.messages
        return bool(prompt) and prompt == self.steps[-2].call.messages

    @property
    def ends_elsewhere(self) -> bool:
        """With no parent span, each call and tool is a trace, and only the last is the answer."""
        if not self.steps:
            return any(part.root for part, _ in self.runs)
        return not self.replied and any(part.root for part in self.steps[-1].parts)


def find_threads(tree: Tree, steps: list[ModelCall], more_may_come: bool) -> list[Thread]:
    """Chain the calls that no tool span encloses."""
    threads = _chain(steps)
    if len(threads) > 1:
        tool_starts = [
            part.start for part, read in tree.readings if read.tool and read.tool.kind == "tool"
        ]
        threads = _fold_sub_agents(tree, threads)
        threads = _fold_running(tree, threads, tool_starts, more_may_come)
        threads = _join_loose_ends(tree, threads, tool_starts)
    return threads


def _chain(steps: list[ModelCall]) -> list[Thread]:
    """Join each call to the one whose reply its prompt repeats."""
    threads: list[Thread] = []
    for step in steps:
        if host := _repeated_by(step, threads[-LOOKBACK:]):
            host.steps.append(step)
        else:
            threads.append(Thread([step]))
    return threads


def _repeated_by(step: ModelCall, threads: list[Thread]) -> Thread | None:
    """The latest thread whose call ids the prompt has, or else whose last reply it quotes."""
    recent = step.since_question if threads else ()
    if not recent:
        return None
    calls = [call for said in recent for call in said.tool_calls]
    ids = {said.tool_call_id for said in recent} | {call.id for call in calls}
    quoted = None
    for thread in reversed(threads):
        reply = thread.steps[-1].call.reply
        if reply is None or not _may_share_question(thread.steps[-1], step):
            continue
        if any(call.id and call.id in ids for call in reply.tool_calls):
            return thread
        if quoted is None and step.sees_end and _is_among(reply, recent, calls):
            quoted = thread
    return quoted


def _is_among(
    reply: TracedMessage, messages: tuple[TracedMessage, ...], calls: list[ToolCall]
) -> bool:
    if reply.tool_calls:
        asked = [(call.name, call.arguments) for call in calls[:LOOKBACK]]
        return any((call.name, call.arguments) in asked for call in reply.tool_calls)
    return bool(reply.content) and any(said.content == reply.content for said in messages)


def _may_share_question(earlier: ModelCall, later: ModelCall) -> bool:
    ours, theirs = earlier.question, later.question
    return ours is None or theirs is None or ours == theirs


def _fold_sub_agents(tree: Tree, threads: list[Thread]) -> list[Thread]:
    """Fold in sub-agents that no tool span encloses. The last to end is the outermost."""
    kept: list[Thread] = []
    for thread in sorted(threads, key=lambda each: -each.steps[-1].span.end):
        host = next((each for each in kept[-LOOKBACK:] if _serves(tree, thread, each)), None)
        if host is None:
            kept.append(thread)
        else:
            host.inner += thread.steps
    order = {id(thread): position for position, thread in enumerate(threads)}
    return sorted(kept, key=lambda thread: order[id(thread)])


def _serves(tree: Tree, thread: Thread, host: Thread) -> bool:
    first, last, final = thread.steps[0], thread.steps[-1], host.steps[-1]
    if not last.span.end or last.span.end > final.span.start + CLOCK_SLACK:
        return False
    host_agent, agent = tree.agent_of(final.span), tree.agent_of(first.span)
    if host_agent and agent != host_agent and host_agent in tree.ancestors(first.span):
        return True
    # Otherwise it must run while the host waits for a tool, under the host's span, and not be
    # just another user's question to the same app.
    waiting = [step for step in host.steps if step.span.end <= first.span.start + CLOCK_SLACK]
    if not waiting or not waiting[-1].asks_for_tools:
        return False
    if _is_elsewhere(tree, first, final) and not _may_share_question(first, final):
        return True
    if tree.kinship(first.span, final.span) < tree.kinship(waiting[-1].span, final.span):
        return False
    return _role(first) != _role(host.steps[0])


def _is_elsewhere(tree: Tree, step: ModelCall, other: ModelCall) -> bool:
    """Whether it ran inside a span that has not come, and that does not enclose the other."""
    awaited = tree.awaited(step.span)
    return awaited is not None and awaited not in tree.ancestors(other.span)


def _fold_running(
    tree: Tree, threads: list[Thread], tool_starts: list[int], more_may_come: bool
) -> list[Thread]:
    """Fold in the sub-agents of tools that are running still. A span is sent when it ends."""
    kept: list[Thread] = []
    for thread in threads:
        hosts = (
            each
            for each in reversed(kept[-LOOKBACK:])
            if _runs_meanwhile(tree, thread.steps[0], each.steps[-1], tool_starts, more_may_come)
        )
        if host := next(hosts, None):
            host.inner += thread.steps + thread.inner
        else:
            kept.append(thread)
    return kept


def _runs_meanwhile(
    tree: Tree, step: ModelCall, asker: ModelCall, tool_starts: list[int], more_may_come: bool
) -> bool:
    if not asker.asks_for_tools or asker.span.end > step.span.start + CLOCK_SLACK:
        return False
    if asker.stopped or tree.awaited(step.span) is None:
        return False
    has_results = any(said.role == "tool" for said in step.since_question)
    both_seen = step.sees_end and asker.sees_end
    other_role = both_seen and _role(step) != _role(asker)
    follows = _leads_to(asker, step, tool_starts)
    if not _is_elsewhere(tree, step, asker):
        return more_may_come and other_role and not follows
    if both_seen and not follows:
        return True
    # It may be the turn's next call under a parent that was lost, so wait only while a tool runs.
    since = bisect_left(tool_starts, asker.span.start)
    ran = bisect(tool_starts, step.span.start + CLOCK_SLACK) - since
    asked = len(asker.call.reply.tool_calls) if asker.call.reply else 0
    return more_may_come and not has_results and ran < max(asked, 1)


def _role(step: ModelCall) -> tuple[list[str | None], list[str]]:
    instructions = [said.content for said in step.call.messages if said.role == "system"]
    return instructions, [definition.name for definition in step.call.definitions]


def _join_loose_ends(tree: Tree, threads: list[Thread], tool_starts: list[int]) -> list[Thread]:
    """Continue threads that plainly are not over, where no prompt shows what follows what."""
    joined: list[Thread] = []
    for thread in threads:
        head = thread.steps[0]
        hosts = [
            each for each in joined[-LOOKBACK:] if _leads_to(each.steps[-1], head, tool_starts)
        ]
        if not hosts:
            joined.append(thread)
            continue
        host = max(reversed(hosts), key=lambda each: tree.kinship(each.steps[-1].span, head.span))
        host.steps += thread.steps
        host.inner += thread.inner
    return joined


def _leads_to(earlier: ModelCall, later: ModelCall, tool_starts: list[int]) -> bool:
    if earlier.span.end > later.span.start + CLOCK_SLACK:
        return False
    if earlier.stopped and _asks_again(earlier, later):
        return True
    reply = earlier.call.reply
    if reply and not (earlier.asks_for_tools or earlier.failed):
        return False
    if not _may_share_question(earlier, later):
        # The app may put the question and the tool's result into a new prompt.
        return earlier.asks_for_tools and _quotes(later, earlier.question or "")
    if earlier.asks_for_tools or earlier.failed or earlier.awaited:
        return True
    ran_a_tool = bisect_left(tool_starts, earlier.span.end) < bisect(tool_starts, later.span.start)
    return earlier.call.finish is None or ran_a_tool


def _asks_again(earlier: ModelCall, later: ModelCall) -> bool:
    """Whether the app asked again for a reply that was cut, perhaps of another model."""
    if not (earlier.sees_end and later.sees_end):
        return earlier.stopped == "broken"
    return _user_messages(earlier) == _user_messages(later)


def _user_messages(step: ModelCall) -> list[str | None]:
    return [said.content for said in step.call.messages if said.role == "user"]


def _quotes(step: ModelCall, question: str) -> bool:
    """Whether the question stands in the prompt with no reply after it."""
    for said in reversed(step.call.messages):
        if said.role == "assistant" and not said.tool_calls:
            return False
        if said.role == "user" and question in (said.content or ""):
            return True
    return False
