"""Reads OTLP into turns, with no database."""

from collections import defaultdict

from sidecar.traces import assemble, read_document, read_payload, richer, same_call
from tests.support.otlp import asks, export, text

QUESTION = text("user", "Which species?")
CALL = asks(("a", "classify", {"x": 1}))
AGENT = {"gen_ai.operation.name": "invoke_agent"}


def parts_by_trace(bodies):
    traces = defaultdict(list)
    for body in bodies:
        payload = read_payload(body.data)
        assert payload.rejected == []
        for part in payload.parts:
            traces[part.trace_id].append(part)
    return traces


def turns_in(bodies):
    """The turns of all traces, oldest first, with a call that was traced twice kept once."""
    turns = [turn for parts in parts_by_trace(bodies).values() for turn in assemble(parts)]
    kept = [a for a in turns if not any(same_call(a, b) and richer(a, b) is b for b in turns)]
    return sorted(kept, key=lambda turn: turn.time)


def turns_of(spans, logs=(), **options):
    payload = read_document([export(spans, **options), export(logs, "logs", **options)])
    assert payload.rejected == []
    return assemble(payload.parts)


def summary(spans, **options):
    turns = turns_of(spans, **options)
    assert turns_of(spans[::-1], **options) == turns
    return [(t.question, t.answer, [(u.name, u.result) for u in t.tools]) for t in turns]
