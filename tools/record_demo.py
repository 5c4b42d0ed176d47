"""Records what `sidecar demo` replays: `python -m tools.record_demo`.

It goes on from where the file ends. Delete the file to record everything anew.
"""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer
from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import format_trace_id

from sidecar.demo.iris_app import Flower, IrisApp
from sidecar.demo.recording import (
    MODEL,
    RECORDING,
    Recorded,
    demo_settings,
    read_recording,
    write_recording,
)
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.providers.model import Model
from sidecar.traces import assemble, read_payload

_BATCH = 15


class DemoRecorder:
    def __init__(self, model: Model) -> None:
        self._exporter = InMemorySpanExporter()
        self._app = IrisApp(model, self._exporter)
        settings = demo_settings(model.name, "auto", paraphrases=0)
        self._resampler = Resampler(settings, loaded={model.name: model})

    def extend(self, path: Path, count: int) -> Iterator[int]:
        """Record until the file has `count` answers. Yields how many it has after each batch."""
        recording = read_recording(path) if path.exists() else []
        flowers = random.Random(0).sample(self._app.flowers, len(self._app.flowers))[:count]
        while batch := flowers[len(recording) : len(recording) + _BATCH]:
            recording += self._record(batch)
            write_recording(recording, path)
            yield len(recording)

    def _record(self, flowers: Sequence[Flower]) -> list[Recorded]:
        self._exporter.clear()
        outcomes = self._app.ask(flowers)
        spans = self._exporter.get_finished_spans()
        exports = [
            encode_spans([s for s in spans if format_trace_id(s.context.trace_id) == each.trace_id])
            for each in outcomes
        ]
        turns = [assemble(read_payload(each.SerializeToString()).parts)[0] for each in exports]
        evidence = self._resampler.resample([EvidenceTask(turn) for turn in turns])
        return list(map(Recorded, outcomes, map(MessageToDict, exports), evidence))


def main(
    output: Path = RECORDING,
    count: Annotated[int, typer.Option(min=1, max=150)] = 150,
    model: str = MODEL,
    device: str = "auto",
) -> None:
    from sidecar.providers.local import LocalModel

    for done in DemoRecorder(LocalModel(model, device)).extend(output, count):
        typer.echo(f"recorded {done} of {count} answers in {output}", err=True)


if __name__ == "__main__":
    typer.run(main)
