"""Looks up the threads and calls that lie under a span, by time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from functools import cached_property

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.traces.assembly.calls import LOOKBACK, ModelCall
from sidecar.traces.assembly.threads import Thread
from sidecar.traces.assembly.tree import Tree

# Stands for a span above all others, since the real root may not have come.
_WHOLE_TRACE = ""
_NEVER = 2**63


class Timeline:
    def __init__(self, tree: Tree, threads: list[Thread]) -> None:
        self._tree = tree
        self._threads = [thread for thread in threads if thread.steps]

    def outwards(self, part: ParsedSpan) -> tuple[str, ...]:
        return part.id, *self._tree.ancestors(part), _WHOLE_TRACE

    def threads_under(self, span_id: str) -> list[Thread]:
        """In the order of their replies."""
        return self._threads_under.get(span_id, [])

    def not_over(self, span_id: str, time: int) -> list[Thread]:
        """The next threads under a span whose reply had not been given at that time."""
        threads = self.threads_under(span_id)
        start = bisect_left(threads, time, key=_reply_time)
        return threads[start : start + LOOKBACK]

    def begun(self, span_id: str, time: int) -> list[tuple[Thread, ModelCall]]:
        """The last calls under a span that had begun by that time, latest first."""
        calls = self._calls_under.get(span_id, [])
        end = bisect_right(calls, time, key=lambda pair: pair[1].span.start)
        return calls[max(end - LOOKBACK, 0) : end][::-1]

    def has_calls(self, span_id: str) -> bool:
        return span_id in self._calls_under

    @cached_property
    def _threads_under(self) -> dict[str, list[Thread]]:
        under = defaultdict(list)
        for thread in sorted(self._threads, key=_reply_time):
            for span_id in self._holders(thread.steps[-1]):
                under[span_id].append(thread)
        return under

    @cached_property
    def _calls_under(self) -> dict[str, list[tuple[Thread, ModelCall]]]:
        under = defaultdict(list)
        calls = [(thread, step) for thread in self._threads for step in thread.steps]
        for thread, step in sorted(calls, key=lambda pair: pair[1].span.start):
            for span_id in self._holders(step):
                under[span_id].append((thread, step))
        return under

    def _holders(self, step: ModelCall) -> set[str]:
        return {*self.outwards(step.span), *(part.id for part in step.parts)}


def _reply_time(thread: Thread) -> int:
    last = thread.steps[-1]
    return (thread.replied and max(last.span.end, last.handed_over)) or _NEVER
