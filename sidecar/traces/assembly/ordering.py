"""Puts a turn's model calls, tools and sub-agents in order, for records and traces alike."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.steps import TurnStep
from sidecar.traces.assembly.calls import CLOCK_SLACK, ModelCall
from sidecar.traces.assembly.conversation import Round
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tools import ToolEntry
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.times import time_of

_by_time = attrgetter("time")


class _Node(Struct, eq=False):
    step: TurnStep
    span: ParsedSpan | None = None
    time: int = 0  # Orders it among its siblings. A tool has that of the call that asked for it.
    parent: "_Node | None" = None


def steps_of(
    tree: Tree,
    thread: Thread,
    rounds: Sequence[Round],
    tools: Sequence[ToolEntry],
    model: str | None,
) -> tuple[TurnStep, ...]:
    """`rounds` are those of the last prompt, which also shows calls whose spans are missing."""
    layout = _Layout(tree, thread, tools, model)
    layout.add_own(rounds)
    layout.add_others()
    reply = [_model_step(thread.steps[-1], with_text=False)] if thread.replied else []
    return (*_numbered(layout.others + layout.own), *reply)


def unseen_call(model: str | None, text: str | None = None) -> TurnStep:
    """A model call that only messages show."""
    return TurnStep("model", model, text=text or None)


class _Layout:
    def __init__(
        self, tree: Tree, thread: Thread, tools: Sequence[ToolEntry], model: str | None
    ) -> None:
        self.own: list[_Node] = []  # The turn's own calls and their tools, in order.
        self.others: list[_Node] = []
        self._tree, self._thread, self._model = tree, thread, model
        self._placed: set[int] = set()  # Model calls, by identity.
        self._by_exchange: dict[int, _Node] = {}
        self._by_asker: dict[int, list[_Node]] = defaultdict(list)
        self._by_span: dict[str, _Node] = {}
        self._unasked: list[_Node] = []
        for place, entry in enumerate(tools):
            span = tree.parts[entry.run.span_ids[0]] if entry.run else None
            node = _Node(_timed(TurnStep("tool", entry.use.name, place), span), span)
            self._by_span.update(dict.fromkeys(entry.run.span_ids if entry.run else (), node))
            if entry.exchange is None:
                self._unasked.append(node)
            elif entry.exchange.step:
                self._by_asker[id(entry.exchange.step)].append(node)
            else:
                self._by_exchange[id(entry.exchange)] = node

    def add_own(self, rounds: Sequence[Round]) -> None:
        calls = self._thread.steps[:-1] if self._thread.replied else self._thread.steps
        places = {id(step): place for place, step in enumerate(calls)}
        done = 0
        for each in rounds:
            step = _asker(each, calls, done)
            place = places.get(id(step), -1)
            for earlier in calls[done : max(place, 0)]:  # Such as a call that failed.
                self._add_call(earlier)
            done = max(done, place + 1)
            self._add_round(each, step)
        for step in calls[done:]:
            self._add_call(step)
        if self._thread.replied and (hosted := self._by_asker.get(id(self._thread.steps[-1]))):
            self._extend([_Node(unseen_call(self._model)), *hosted])

    def add_others(self) -> None:
        for node in self._unasked:
            node.time = node.span.start if node.span else 0
            node.parent = self._holder(node.span, node) if node.span else None
            self.others.append(node)
        for step in self._thread.inner + self._thread.checks:
            if id(step) not in self._placed:
                parent = self._holder(step.span) or self._waiting_tool(step.span)
                nodes = [_Node(_model_step(step), step.span), *self._by_asker.get(id(step), ())]
                for node in nodes:
                    node.time, node.parent = step.span.start, parent
                self.others += nodes

    def _add_round(self, found: Round, step: ModelCall | None) -> None:
        if step:
            self._add_call(step)
        elif found.said:
            self._extend([_Node(unseen_call(self._model, found.said.content))])
        self._extend(filter(None, (self._by_exchange.get(id(each)) for each in found.exchanges)))
        for each in found.exchanges:
            if each.step:
                self._add_call(each.step)

    def _add_call(self, step: ModelCall) -> None:
        if id(step) not in self._placed:
            self._placed.add(id(step))
            node = _Node(_model_step(step), step.span, step.span.start)
            self._extend([node, *self._by_asker.get(id(step), ())])

    def _extend(self, nodes: Iterable[_Node]) -> None:
        for node in nodes:
            node.time = max(node.time, self.own[-1].time) if self.own else node.time
            self.own.append(node)

    def _holder(self, span: ParsedSpan, own: _Node | None = None) -> _Node | None:
        """The tool, the sub-agent or the check that a span ran inside."""
        holder = None
        for part, reading in reversed(self._tree.above(span)):
            node = self._by_span.get(part.id)
            if node is None and (reading.agent or reading.check) and self._is_inner(part):
                step = _timed(TurnStep("agent", reading.name, error=reading.error), part)
                parent = holder or (None if reading.check else self._waiting_tool(part))
                node = self._by_span[part.id] = _Node(step, part, part.start, parent)
                self.others.append(node)
            holder = holder if node is None or node is own else node
        return holder

    def _is_inner(self, agent: ParsedSpan) -> bool:
        """False for an agent that makes the turn's own calls."""
        return not any(agent.id in self._tree.ancestors(step.span) for step in self._thread.steps)

    def _waiting_tool(self, span: ParsedSpan) -> _Node | None:
        """The tool that was awaited when a sub-agent began, where no span encloses that."""
        end = bisect_right(self.own, span.start, key=_by_time)
        found = None
        while end and (node := self.own[end - 1]).step.kind == "tool":
            if node.span and node.span.start - CLOCK_SLACK <= span.start < node.span.end:
                return node
            found, end = found if node.span else node, end - 1
        return found


def _asker(found: Round, calls: list[ModelCall], start: int) -> ModelCall | None:
    """The model call whose reply a round repeats."""
    if found.exchanges or found.said is None or not found.said.content:
        return next((each.step for each in found.exchanges if each.step), None)
    said = found.said.content
    later = (calls[place] for place in range(start, len(calls)))
    return next((s for s in later if s.call.reply and s.call.reply.content == said), None)


def _model_step(step: ModelCall, with_text: bool = True) -> TurnStep:
    call = step.call
    return TurnStep(
        kind="model",
        name=call.model or call.request_model,
        text=(call.reply.content or None) if with_text and call.reply else None,
        start=time_of(step.span.start),
        end=time_of(step.span.end),
        error=call.error,
        finish=step.stopped,
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
    )


def _timed(step: TurnStep, span: ParsedSpan | None) -> TurnStep:
    return replace(step, start=time_of(span.start), end=time_of(span.end)) if span else step


def _numbered(nodes: list[_Node]) -> list[TurnStep]:
    """Each step, followed by those that ran inside it."""
    nodes.sort(key=_by_time)
    if not any(node.parent for node in nodes):
        return [node.step for node in nodes]
    inside: dict[_Node | None, list[_Node]] = defaultdict(list)
    for node in nodes:
        inside[node.parent].append(node)
    numbers: dict[_Node | None, int] = {}
    steps: list[TurnStep] = []
    # Spans can enclose each other in a circle, so every node is a start after the outermost.
    stack = (inside[None] + nodes)[::-1]
    while stack:
        if (node := stack.pop()) not in numbers:
            steps.append(replace(node.step, parent=numbers.get(node.parent)))
            numbers[node] = len(steps) - 1
            stack += reversed(inside[node])
    return steps
