"""Plays the example app's model from its recording, so that the app runs without torch."""

import json
from collections.abc import Sequence

from sidecar.demo.recording import MODEL, fresh_exports, read_recording
from sidecar.domain.chat import ToolCall
from sidecar.providers.model import ClosedQuestion, Completion, Prompt, Reply, ReplyProbabilities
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
