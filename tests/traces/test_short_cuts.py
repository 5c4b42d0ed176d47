"""The short cuts for usual spans and traces give what the general code gives."""

import json
import random
from collections import defaultdict

import pytest
from msgspec.structs import replace

from sidecar.domain.chat import Token
from sidecar.domain.parsed_span import Logprobs
from sidecar.traces import assemble, parts, read_document, read_payload
from sidecar.traces.assembly import calls, conversation, owners
from sidecar.traces.shapes import messages
from tests.support.captures import CAPTURES
from tests.support.otlp import reshuffle
from tests.traces.test_garbage import with_damaged_attributes


def traces_of(capture):
    found = defaultdict(list)
    for body in capture.bodies:
        for part in read_payload(body.data).parts:
            found[part.trace_id].append(part)
    return list(found.values())


def disturbed(trace, rng):
    """With a few spans lost, moved, repeated or given logprobs."""
    trace = list(trace)
    for _ in range(rng.randint(1, 3)):
        place, other = rng.randrange(len(trace)), rng.choice(trace)
        part = trace[place]
        time = rng.choice([part.end, other.start])
        source = rng.choice(["answer", "call", "echo"])
        stated = (Logprobs(tokens=(Token(-rng.random()),), source=source, time=time),)
        trace[place : place + 1] = rng.choice(
            [
                [] if len(trace) > 1 else [part],
                [replace(part, parent_id=rng.choice([other.id, other.parent_id]))],
                [replace(part, start=other.start, end=other.end)],
                [part, replace(part, id=rng.randbytes(8).hex())],
                [replace(part, reading=part.reading and replace(part.reading, logprobs=stated))],
            ]
        )
    return trace


def test_assembly(monkeypatch):
    rng = random.Random(1)
    traces = [trace for capture in CAPTURES for trace in traces_of(capture)]
    traces += [disturbed(trace, rng) for trace in traces for _ in range(12)]
    taken, lone_thread = [], owners.lone_thread
    monkeypatch.setattr(
        owners, "lone_thread", lambda *a: taken.append(lone_thread(*a)) or taken[-1]
    )
    quick = [assemble(trace) for trace in traces]
    assert 0.2 < sum(map(bool, taken)) / len(taken) < 0.9

    monkeypatch.setattr(owners, "lone_thread", lambda *_: None)
    monkeypatch.setattr(calls, "_are_in_sequence", lambda _: False)
    monkeypatch.setattr(conversation, "_lacks_calls", lambda _: True)
    assert [assemble(trace) for trace in traces] == quick


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_reading(capture, monkeypatch):
    rng = random.Random(capture.name)
    documents = [json.loads(body.data) for body in reshuffle(capture.bodies, rng, 1, "json")]
    documents += with_damaged_attributes(documents, rng)
    quick = read_document(documents)

    monkeypatch.setattr(parts, "_readers_of", lambda _: parts._SPAN_READERS)
    monkeypatch.setattr(messages, "_plain_message", lambda _: None)
    assert read_document(documents) == quick
