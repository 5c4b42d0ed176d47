"""The example app's recorded answers, and their replay to a running sidecar."""

import lzma
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx
import msgspec
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sidecar.config.load import settings_from
from sidecar.config.settings import Settings
from sidecar.domain.evidence import Evidence

SERVICE = "iris"
MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
RECORDING = Path(__file__).with_name("iris.jsonl.xz")

_TRACES_A_REQUEST = 25
_GAP_NANOSECONDS = 2 * 10**9


class RecordedAnswer(msgspec.Struct, frozen=True):
    """What the app was asked and said, and the truth."""

    trace_id: str
    question: str
    answer: str
    species: str
    correct: bool


class Recorded(msgspec.Struct, frozen=True):
    outcome: RecordedAnswer
    export: dict[str, Any]  # Its spans, as the JSON form of an OTLP export request.
    evidence: Evidence  # What the resampler found for it.


def read_recording(path: Path = RECORDING) -> list[Recorded]:
    return msgspec.json.Decoder(Recorded).decode_lines(lzma.decompress(path.read_bytes()))


def write_recording(recording: Sequence[Recorded], path: Path = RECORDING) -> None:
    """An interrupted write leaves the old file whole."""
    draft = path.with_suffix(".new")
    draft.write_bytes(lzma.compress(msgspec.json.Encoder().encode_lines(recording)))
    draft.replace(path)


def fresh_exports(recording: Sequence[Recorded]) -> list[bytes]:
    """OTLP protobuf requests with the recorded traces, moved in time so that the last ends now."""
    first_end = time.time_ns() - (len(recording) - 1) * _GAP_NANOSECONDS
    traces = [
        _ending_at(recorded.export, first_end + index * _GAP_NANOSECONDS)
        for index, recorded in enumerate(recording)
    ]
    # Protobuf messages merge when their bytes are joined.
    starts = range(0, len(traces), _TRACES_A_REQUEST)
    return [b"".join(traces[start : start + _TRACES_A_REQUEST]) for start in starts]


def _ending_at(export: dict[str, Any], end: int) -> bytes:
    request = ParseDict(export, ExportTraceServiceRequest())
    scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
    spans = [span for scope in scopes for span in scope.spans]
    shift = end - max(span.end_time_unix_nano for span in spans)
    for span in spans:
        span.start_time_unix_nano += shift
        span.end_time_unix_nano += shift
        for event in span.events:
            event.time_unix_nano += shift
    return request.SerializeToString()


def replay(client: httpx.Client, recording: Sequence[Recorded]) -> None:
    """Send the traces to the sidecar at the client's base URL."""
    for body in fresh_exports(recording):
        headers = {"Content-Type": "application/x-protobuf"}
        client.post("/v1/traces", content=body, headers=headers).raise_for_status()


def send_labels(client: httpx.Client, outcomes: Sequence[RecordedAnswer]) -> None:
    labels = [
        {"trace_id": each.trace_id, "correct": each.correct, "true_label": each.species}
        for each in outcomes
    ]
    client.post("/v1/feedback", json=labels).raise_for_status()


def demo_settings(model: str, device: str, paraphrases: int, **others: Any) -> Settings:
    resample = {
        "when": "always",
        "paraphrases": paraphrases,
        # Every answer gets samples, since calibration keeps exact and counted entropies apart.
        "closed_mass": 1.0,
        "batch": 1,
        "step_votes": 0,
        "burst": 1,
    }
    backend = {"kind": "transformers", "models": [model], "model": model, "device": device}
    papers_only = {"backends": [backend], "resample": resample, "judge": {"enabled": False}}
    return settings_from(papers_only | others)
