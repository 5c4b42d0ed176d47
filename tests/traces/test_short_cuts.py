"""The short cuts for usual spans give what the general code gives."""

import json
import random

import pytest

from sidecar.traces import parts, read_document
from sidecar.traces.shapes import messages
from tests.support.captures import CAPTURES
from tests.support.otlp import reshuffle
from tests.traces.test_garbage import with_damaged_attributes


@pytest.mark.parametrize("capture", CAPTURES, ids=str)
def test_reading(capture, monkeypatch):
    rng = random.Random(capture.name)
    documents = [json.loads(body.data) for body in reshuffle(capture.bodies, rng, 1, "json")]
    documents += with_damaged_attributes(documents, rng)
    quick = read_document(documents)

    monkeypatch.setattr(parts, "_readers_of", lambda _: parts._SPAN_READERS)
    monkeypatch.setattr(messages, "_plain_message", lambda _: None)
    assert read_document(documents) == quick
