"""Runs the example app against a running sidecar, and sends the true species as feedback.

    sidecar serve &
    python examples/iris_app.py --count 3

Traces go where OTEL_EXPORTER_OTLP_ENDPOINT or OTEL_EXPORTER_OTLP_TRACES_ENDPOINT says, if set.
The app is in sidecar/demo/iris_app.py, and its spans in sidecar/demo/spans.py.
"""

import argparse
import json
import os
import random
import sys
import time
from collections.abc import Sequence
from contextlib import closing

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

from sidecar import sdk
from sidecar.demo.iris_app import IrisApp
from sidecar.demo.recording import MODEL, fresh_exports, read_recording
from sidecar.domain.chat import ToolCall
from sidecar.domain.errors import SidecarError
from sidecar.providers.backends import require_torch
from sidecar.providers.model import (
    ClosedQuestion,
    Completion,
    Model,
    Prompt,
    Reply,
    ReplyProbabilities,
)
from sidecar.traces import assemble, read_payload

_UNRECORDED = "the recording holds no reply to this request"


class RecordedModel:
    """Gives the call recorded for a question, then the answer recorded for the tool's label."""

    name = MODEL

    def __init__(self) -> None:
        self._replies: dict[tuple[str | None, str | None], Completion] = {}
        for export in fresh_exports(read_recording()):
            for turn in assemble(read_payload(export).parts):
                [tool] = turn.tools
                call = Completion("", (ToolCall(tool.name, tool.arguments),), turn.call_tokens)
                answer = Completion(turn.answer or "", (), turn.tokens)
                self._replies[turn.question, None] = call
                self._replies[turn.question, tool.result["label"]] = answer

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        return [self._reply(prompt) for prompt in prompts]

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        return [ReplyProbabilities(problem=_UNRECORDED) for _ in questions]

    def _reply(self, prompt: Prompt) -> Reply:
        messages = prompt.request.messages
        question = next(each.content for each in reversed(messages) if each.role == "user")
        last = messages[-1]
        label = json.loads(last.content or "")["label"] if last.role == "tool" else None
        found = self._replies.get((question, label))
        return Reply((found,)) if found else Reply(problem=_UNRECORDED)


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks the example app about random irises.")
    parser.add_argument("--url", default=os.environ.get("SIDECAR_URL", sdk.DEFAULT_URL))
    parser.add_argument("--count", type=int, choices=range(1, 151), metavar="1..150", default=3)
    parser.add_argument("--pause", type=int, default=0, help="seconds between questions")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--model", default=MODEL)
    source.add_argument(
        "--recorded", action="store_true", help="use the model's recorded replies; needs no torch"
    )
    arguments = parser.parse_args()

    model = RecordedModel() if arguments.recorded else load(arguments.model)
    with closing(IrisApp(model, exporter(arguments.url))) as app:
        for flower in random.sample(app.flowers, arguments.count):
            [outcome] = app.ask([flower])
            print(f"{outcome.question}\n  {outcome.answer} (truth: {outcome.species})")
            sdk.send_feedback(
                outcome.correct,
                trace_id=outcome.trace_id,
                true_label=outcome.species,
                url=arguments.url,
                timeout=10,
            )
            time.sleep(max(arguments.pause, 0))


def load(name: str) -> Model:
    require_torch("without --recorded, the app")
    from sidecar.providers.local import LocalModel

    return LocalModel(name)


def exporter(sidecar_url: str) -> OTLPSpanExporter:
    if any(
        map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"))
    ):
        return OTLPSpanExporter()
    token = os.environ.get("SIDECAR_TOKEN")
    headers = {"Authorization": f"Bearer {token}"} if token else None
    return OTLPSpanExporter(f"{sidecar_url.rstrip('/')}/v1/traces", headers=headers)


if __name__ == "__main__":
    try:
        main()
    except SidecarError as error:
        sys.exit(f"error: {error}")
