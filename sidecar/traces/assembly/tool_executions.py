"""Merges the spans that show one run of a tool, so that its entropy is not counted twice."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from sidecar.domain.parsed_span import ParsedSpan, ToolRun
from sidecar.traces.assembly.calls import LOOKBACK
from sidecar.traces.assembly.tree import Tree
from sidecar.traces.shapes.values import fill, mapping, number, sequence


class ToolExecution(Struct):
    tool: ToolRun
    span_ids: list[str]
    library: str | None
    scores: tuple[float, ...] | None = None  # Of a retriever that ran inside the tool.


def distinct_runs(tree: Tree, spans: list[tuple[ParsedSpan, ToolRun]]) -> list[ToolExecution]:
    """In the order in which they began."""
    if len(spans) == 1:
        [(part, tool)] = spans
        return [ToolExecution(tool, [part.id], part.library)]
    merged = _merge_retrievals(tree, _in_order(tree, spans))
    runs: list[ToolExecution] = []
    by_span: dict[str, ToolExecution] = {}
    by_call: dict[tuple[str | None, str], list[ToolExecution]] = {}
    for part, run in merged:
        outer = next((by_span[each] for each in tree.ancestors(part) if each in by_span), None)
        alike = by_call.setdefault((run.tool.call_id, run.tool.name), [])
        outer = (_twin(alike, run) if run.tool.call_id else None) or outer
        if outer and _absorb(outer, run.tool):
            outer.span_ids += run.span_ids
            by_span[part.id] = outer
        else:
            runs.append(run)
            alike.append(run)
            by_span[part.id] = run
    return runs


def is_same_tool(outer: str, inner: str) -> bool:
    """Frameworks put the name of an MCP server in front of its tools' names."""
    return outer == inner or outer.endswith((f"__{inner}", f"-{inner}", f".{inner}", f"/{inner}"))


def _twin(alike: list[ToolExecution], run: ToolExecution) -> ToolExecution | None:
    """Another library's span of the same call. Where an id repeats, the arguments decide."""
    others = [each for each in reversed(alike[-LOOKBACK:]) if each.library != run.library]
    same = (each for each in others if each.tool.arguments == run.tool.arguments)
    return next(same, others[0]) if others else None


def _in_order(
    tree: Tree, spans: list[tuple[ParsedSpan, ToolRun]]
) -> list[tuple[ParsedSpan, ToolRun]]:
    return sorted(spans, key=lambda pair: (pair[0].start, len(tree.ancestors(pair[0]))))


def _merge_retrievals(
    tree: Tree, spans: list[tuple[ParsedSpan, ToolRun]]
) -> list[tuple[ParsedSpan, ToolExecution]]:
    """A retriever's inner steps, and a reranker after it, are one retrieval."""
    merged: list[tuple[ParsedSpan, ToolExecution]] = []
    retrievals: dict[str, ToolExecution] = {}
    latest = None
    for part, tool in spans:
        above = (retrievals[each] for each in tree.ancestors(part) if each in retrievals)
        outer = next(above, latest if tool.kind == "reranker" else None)
        if tool.kind == "tool" or outer is None:
            run = ToolExecution(tool, [part.id], part.library)
            merged.append((part, run))
            if tool.kind != "tool":
                latest = retrievals[part.id] = run
            continue
        outer.span_ids.append(part.id)
        if tool.result and (tool.kind == "reranker" or outer.tool.result_state != "whole"):
            outer.tool = replace(outer.tool, result=tool.result, result_state=tool.result_state)
    return merged


def _absorb(outer: ToolExecution, inner: ToolRun) -> bool:
    """Take in what an inner span adds, if it shows the same run."""
    if inner.kind != "tool":
        return _absorb_retrieval(outer, inner)
    tool = outer.tool
    passed_on = isinstance(inner.result, dict | list) and inner.result == tool.result
    if not passed_on and not is_same_tool(tool.name, inner.name):
        return False
    if tool.result_state != "whole" and inner.result_state == "whole":
        tool = replace(tool, result=inner.result, result_state="whole", error=inner.error)
    outer.tool = replace(fill(tool, inner), error=tool.error)
    return True


def _absorb_retrieval(outer: ToolExecution, retrieval: ToolRun) -> bool:
    given = [number(mapping(document).get("score")) for document in sequence(retrieval.result)]
    scores = tuple(score for score in given if score is not None)
    if not scores or len(scores) < len(given) or outer.scores:
        return False
    # A result with fractions of its own may hold a distribution, which is counted as well.
    shown = set(_fractions(outer.tool.result))
    if shown and not shown.issuperset(scores):
        return False
    outer.scores = scores
    return True


def _fractions(value: Any) -> Iterator[float]:
    if isinstance(value, float):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fractions(item)
