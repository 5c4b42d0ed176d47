"""Finds the model calls: joins log records to their spans, and spans that show the same call."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.parsed_span import Call, ParsedSpan, TracedMessage
from sidecar.domain.steps import EarlyStop
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.calls import early_stop, merge_calls
from sidecar.traces.shapes.steps import question_index

# JavaScript starts spans on whole milliseconds, so neighbours can seem to overlap.
CLOCK_SLACK = 2_000_000
# How many neighbours anything is compared with. It keeps a huge trace from costing n squared.
LOOKBACK = 100


class ModelCall(Struct):
    """One model call, from every part that shows it."""

    call: Call
    span: ParsedSpan  # The innermost span, or a stand-in for one that has not come.
    parts: list[ParsedSpan]
    # The rest follows from those, and is asked for many times.
    sees_end: bool = False  # The last messages of the prompt were recorded.
    question: str | None = None
    since_question: tuple[TracedMessage, ...] = ()
    asks_for_tools: bool = False
    failed: bool = False
    awaited: bool = False  # Only the logs of its prompt have come.
    handed_over: int = 0  # When its reply reached the user, if tools ran between its end and that.

    def __post_init__(self) -> None:
        call = self.call
        messages, reply, index = call.messages, call.reply, question_index(call.messages)
        self.sees_end = bool(messages) and call.flaw not in ("end_dropped", "end_cut")
        self.question = messages[index].content if self.sees_end and index is not None else None
        self.since_question = messages if index is None else messages[index + 1 :]
        # A finish reason may speak of tools that the provider has run already.
        went_on = bool(call.hosted and reply and reply.content)
        asks = bool(reply and reply.tool_calls)
        self.asks_for_tools = asks or (call.finish == "tools" and not went_on)
        self.failed = call.error is not None and not (reply and (reply.content or reply.tool_calls))
        self.awaited = reply is None and all(part.log_index is not None for part in self.parts)

    @property
    def stopped(self) -> EarlyStop | None:
        """Why the model stopped before it had finished."""
        broke = self.call.error is not None and not self.failed
        return early_stop(self.call.finish) or ("broken" if broke else None)

    def take_in(self, merged: Call, parts: list[ParsedSpan]) -> None:
        """More parts show this call."""
        self.call = merged
        self.parts += parts
        self.__post_init__()


def find_calls(tree: Tree) -> list[ModelCall]:
    """The calls, in the order in which they began."""
    spans: list[ModelCall] = []
    logs: dict[str | None, list[tuple[ParsedSpan, Call]]] = defaultdict(list)
    for part, reading in tree.readings:
        if reading.call and part.log_index is None:
            spans.append(ModelCall(reading.call, part, [part]))
        elif reading.call:
            logs[part.parent_id].append((part, reading.call))
    by_id = {step.span.id: step for step in spans}
    _end_at_hand_offs(tree, by_id)
    unjoined = [
        logged
        for records in logs.values()
        for logged in _logged_calls(tree, records)
        if not _join_span(logged, by_id)
    ]
    steps = _merge_duplicates(tree, spans) + unjoined
    return sorted(steps, key=lambda step: (step.span.start, len(step.call.messages), step.span.id))


def _end_at_hand_offs(tree: Tree, spans: dict[str, ModelCall]) -> None:
    """A call's span may stay open while the agent that it handed over to works."""
    for part, reading in tree.readings:
        for step in map(spans.get, tree.ancestors(part)) if reading.agent else ():
            if step and step.span.start <= part.start < step.span.end:
                step.span = replace(step.span, end=part.start)


def _logged_calls(tree: Tree, records: list[tuple[ParsedSpan, Call]]) -> list[ModelCall]:
    """Cut one span's records into calls: each runs up to a reply."""
    span = tree.parts.get(records[0][0].parent_id or "")
    one_call = bool(span and span.reading and span.reading.call)
    runs: list[list[tuple[ParsedSpan, Call]]] = [[]]
    for part, call in sorted(records, key=_log_order):
        runs[-1].append((part, call))
        if call.response_id or (call.reply and not one_call):
            runs.append([])
    return [_logged_call(run) for run in runs if run]


def _log_order(record: tuple[ParsedSpan, Call]) -> tuple[int, bool]:
    part, call = record
    return part.start, call.reply is not None


def _logged_call(run: list[tuple[ParsedSpan, Call]]) -> ModelCall:
    parts = [part for part, _ in run]
    call = run[-1][1]
    if not call.response_id:
        call = replace(call, messages=tuple(said for _, each in run for said in each.messages))
    return ModelCall(call, replace(parts[-1], start=parts[0].start), parts)


def _join_span(logged: ModelCall, spans: dict[str, ModelCall]) -> bool:
    step = spans.get(logged.span.parent_id or "")
    if step is None or _differ(step.call.response_id, logged.call.response_id):
        matches = [each for each in spans.values() if _was_logged_beside(each, logged)]
        step = min(matches, key=lambda each: abs(each.span.end - logged.span.end), default=None)
    if step is None:
        return False
    step.take_in(merge_calls(step.call, logged.call), logged.parts)
    return True


def _was_logged_beside(step: ModelCall, logged: ModelCall) -> bool:
    """While streaming, a record may point at the span above the call."""
    if step.call.response_id and logged.call.response_id:
        return step.call.response_id == logged.call.response_id
    return step.span.parent_id == logged.span.parent_id and _within(logged.span, step.span)


def _merge_duplicates(tree: Tree, spans: list[ModelCall]) -> list[ModelCall]:
    merged: list[ModelCall] = []
    # Inner spans first, so that an outer one finds the call that it wraps.
    for outer in sorted(spans, key=lambda s: (s.span.end, -len(tree.ancestors(s.span)), s.span.id)):
        inner = _wrapped_call(tree, outer, merged)
        if inner is None:
            merged.append(outer)
            continue
        error = outer.call.error
        if outer.call.messages and not inner.call.messages:
            inner.span = replace(inner.span, library=outer.span.library)
        call = replace(merge_calls(inner.call, outer.call), error=error or inner.call.error)
        inner.take_in(call, outer.parts)
    return merged


def _wrapped_call(tree: Tree, outer: ModelCall, earlier: list[ModelCall]) -> ModelCall | None:
    for inner in reversed(earlier[-LOOKBACK:]):
        if inner.span.end < outer.span.start:
            break
        if _is_same_call(tree, outer, inner):
            return inner
    return None


def _is_same_call(tree: Tree, outer: ModelCall, inner: ModelCall) -> bool:
    if _differ(outer.call.response_id, inner.call.response_id):
        return False
    ancestors = tree.ancestors(inner.span)
    if outer.span.id in ancestors:
        # Unless a tool or an agent ran inside the outer span, and called a model of its own.
        between = ancestors[: ancestors.index(outer.span.id)]
        callers = (part for part, read in tree.above(inner.span) if read.tool or read.agent)
        return not any(part.id in between for part in callers)
    if any(part.library == outer.span.library for part in inner.parts):
        return False
    if outer.call.response_id and inner.call.response_id:
        return True
    ours, theirs = (step.call.reply.content if step.call.reply else None for step in (outer, inner))
    return (
        _within(inner.span, outer.span)
        and not _differ(ours, theirs)
        and not _differ(outer.question, inner.question)
    )


def _within(inner: ParsedSpan, outer: ParsedSpan) -> bool:
    return 0 < outer.start <= inner.start + CLOCK_SLACK and inner.end <= outer.end + CLOCK_SLACK


def _differ(a: str | None, b: str | None) -> bool:
    return bool(a and b and a != b)
