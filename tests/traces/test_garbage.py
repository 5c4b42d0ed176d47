"""No input raises anything but InvalidInputError, and whatever is read can be stored."""

import contextlib
import json
import random
from collections import defaultdict

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.domain.errors import InvalidInputError
from sidecar.domain.parsed_span import ParsedSpan
from sidecar.domain.turn import Turn
from sidecar.parsing.json_values import clean
from sidecar.traces import assemble, read_document, read_payload, turn_of
from tests.support.captures import CAPTURES
from tests.support.otlp import any_value, reshuffle

ODD = [None, "", "\x00", "\ud83d", "[", '{"a": ', "__REDACTED__", -1, 2**70, 1e308, True, [], {}]
ODD += [[[]], [None], {"type": []}, float("nan"), "tool", "user", ["x"], {"role": "tool"}]
KEYS = ["resourceSpans", "scopeSpans", "spans", "attributes", "question", "answer", "messages"]
VALUES = st.recursive(
    st.sampled_from(ODD) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=12,
)


def assert_storable(value, kind):
    assert msgspec.json.decode(msgspec.json.encode(value), type=kind) == value
    plain = json.loads(msgspec.json.encode(value))
    assert clean(plain) == plain


def assert_usable(payload):
    traces = defaultdict(list)
    for part in payload.parts:
        traces[part.trace_id].append(part)
    turns = [turn for parts in traces.values() for turn in assemble(parts)]
    assert_storable(payload.parts, list[ParsedSpan])
    assert_storable(turns + [turn_of(record) for record in payload.records], list[Turn])
    assert_storable(payload.rejected, list[str])


def damaged(value, rng):
    """The same JSON, with one value somewhere inside it replaced, also inside JSON text."""
    if isinstance(value, str) and value.startswith(("{", "[")) and rng.random() < 0.9:
        with contextlib.suppress(ValueError):
            return json.dumps(damaged(json.loads(value), rng))
    if isinstance(value, dict | list) and value and rng.random() < 0.85:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value = value.copy()
        value[key] = damaged(value[key], rng)
        return value
    if isinstance(value, str) and rng.random() < 0.3:
        return value[: rng.randrange(len(value) + 1)]
    return rng.choice(ODD)


def with_damaged_attributes(documents, rng):
    documents = json.loads(json.dumps(documents))
    holders = [
        item
        for document in documents
        for resource in next(iter(document.values()))
        for scope in resource.get("scopeSpans") or resource["scopeLogs"]
        for item in scope.get("spans") or scope["logRecords"]
    ]
    for pair in (pair for holder in holders for pair in holder.get("attributes", [])):
        original = pair["value"].get("stringValue", "")
        if rng.random() < (0.5 if original.startswith(("{", "[")) else 0.08):
            pair["value"] = any_value(damaged(original, rng))
    return documents


@settings(max_examples=150)
@given(st.binary(max_size=60), st.sampled_from([b"", b"\n", b"{", b"[", b"\xff\xfe"]))
def test_random_bytes(data, start):
    with contextlib.suppress(InvalidInputError):
        assert_usable(read_payload(start + data))


@pytest.mark.slow
@settings(max_examples=150)
@given(VALUES)
def test_random_json(value):
    for document in (value, {"question": "Q", "answer": "A", "messages": [{"content": value}]}):
        with contextlib.suppress(InvalidInputError):
            assert_usable(read_document(document))


@settings(max_examples=150)
@given(st.sampled_from([body for each in CAPTURES for body in each.bodies]), st.integers(0, 10**6))
def test_real_requests_with_bytes_changed(body, seed):
    rng, data = random.Random(seed), bytearray(body.data)
    for _ in range(3):
        data[rng.randrange(len(data))] = rng.randrange(256)
    with contextlib.suppress(InvalidInputError):
        assert_usable(read_payload(bytes(data)))


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_real_requests_with_values_changed(capture):
    rng = random.Random(capture.name)
    documents = [json.loads(body.data) for body in reshuffle(capture.bodies, rng, 1, "json")]
    for _ in range(4):
        payload = read_document(with_damaged_attributes(documents, rng))
        assert payload.rejected == []
        assert_usable(payload)
        assert_usable(read_document([damaged(document, rng) for document in documents]))
