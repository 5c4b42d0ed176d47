from collections import Counter

import pytest
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from examples.iris_app import RecordedModel
from sidecar.demo.iris_app import IrisApp
from sidecar.demo.recording import read_recording


@pytest.mark.slow
def test_the_app_answers_for_every_flower_as_it_did_when_it_was_recorded():
    def tally(outcomes):
        return Counter((each.question, each.species, each.answer) for each in outcomes)

    app = IrisApp(RecordedModel(), InMemorySpanExporter())
    outcomes = app.ask(app.flowers)
    app.close()
    assert tally(outcomes) == tally(recorded.outcome for recorded in read_recording())
