"""Builds turns from the parts of one trace. The result does not depend on their order."""

from collections.abc import Iterable

from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.traces.assembly.agent_spans import (
    add_untraced_calls,
    adopt_answer,
    lend_definitions,
    with_logged_answers,
)
from sidecar.traces.assembly.calls import find_calls
from sidecar.traces.assembly.guardrails import attach_guardrail_calls, split_guardrail_calls
from sidecar.traces.assembly.identities import identified
from sidecar.traces.assembly.owners import assign_to_threads
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.assembly.turns import parts_of, turn_of_thread


def assemble(parts: Iterable[ParsedSpan]) -> list[Turn]:
    """One turn for each reply that ends a user's turn, and for each that is still awaited.

    A reply that may be a sub-agent's counts as one, since the span of its tool may still come.
    """
    return _assemble(parts, more_may_come=True)


def assemble_closed(parts: Iterable[ParsedSpan]) -> list[Turn]:
    """`assemble`, for a trace of which nothing more will come."""
    return _assemble(parts, more_may_come=False)


def _assemble(parts: Iterable[ParsedSpan], more_may_come: bool) -> list[Turn]:
    tree = Tree(parts)
    if not tree.readings:
        return []
    tree = with_logged_answers(tree)
    unchecked, checks = split_guardrail_calls(tree)
    steps = add_untraced_calls(unchecked, find_calls(unchecked), more_may_come)
    lend_definitions(unchecked, steps)
    threads = assign_to_threads(unchecked, steps, more_may_come)
    for thread in threads:
        adopt_answer(unchecked, thread)
    if checks:
        attach_guardrail_calls(tree, threads, checks)
    ended = [(thread, parts_of(thread)) for thread in threads if not thread.ends_elsewhere]
    return identified(tree, [(turn_of_thread(tree, *pair), pair[1]) for pair in ended])
