"""Builds turns from the parts of one trace. The result does not depend on their order."""

from collections.abc import Iterable

from sidecar.domain.part import Part
from sidecar.domain.turn import Turn
from sidecar.traces.assembly.calls import find_calls
from sidecar.traces.assembly.owners import share_out
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.assembly.turns import turn_of_thread


def assemble(parts: Iterable[Part]) -> list[Turn]:
    """One turn for each reply that ends a user's turn, and for each that is still awaited."""
    tree = Tree(parts)
    if not tree.readings:
        return []
    threads = share_out(tree, find_calls(tree))
    return [turn_of_thread(tree, thread) for thread in threads if not thread.ends_elsewhere]
