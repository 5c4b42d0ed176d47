"""The turns of a conversation in one shape, whether they were stored or stand in a prompt."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from sidecar.domain.chat import NOT_THE_USER, ChatRequest, Message
from sidecar.domain.findings import StoredFinding
from sidecar.domain.turn import ToolUse, Turn
from sidecar.parsing.literals import parse_value
from sidecar.signals.words import quoted, sentences_in
from sidecar.uncertainty import visible_text
from sidecar.uncertainty.tools.failure import failure_of


@dataclass
class RunCall:
    use: ToolUse
    step: int
    turns_ago: int
    asked_in: int  # The step of the model call that asked for it.

    @property
    def name(self) -> str:
        return self.use.name

    @cached_property
    def failure(self) -> str | None:
        return failure_of(self.use)

    @cached_property
    def result_text(self) -> str:
        return self.use.error or as_text(self.use.result)

    @cached_property
    def arguments_text(self) -> str:
        return msgspec.json.encode(self.use.arguments, order="sorted").decode()

    def finding(self, code: str, quote: str, detail: str | None = None) -> StoredFinding:
        return StoredFinding(code, self.step, quoted(quote), self.name, detail, self.turns_ago)

    @property
    def is_readable(self) -> bool:
        """A retriever may trace only the ids and scores of its documents."""
        use = self.use
        documents = use.result if use.retriever and isinstance(use.result, list) else ()
        bare = any(isinstance(each, dict) and "content" not in each for each in documents)
        return use.result_state == "whole" and not bare


@dataclass
class RunTurn:
    turns_ago: int
    question: str = ""
    given: list[str] = field(default_factory=list)  # All that came in its user messages.
    calls: list[RunCall] = field(default_factory=list)
    reply: str = ""  # Without the model's thoughts.
    reply_step: int = 0

    @cached_property
    def sentences(self) -> list[str]:
        return list(sentences_in(self.reply))

    def finding(self, code: str, quote: str, detail: str | None = None) -> StoredFinding:
        """About its reply."""
        return StoredFinding(code, self.reply_step, quoted(quote), None, detail, self.turns_ago)


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.encode(value).decode().replace("\\n", "  ").replace("\\t", "  ")


def leaves_of(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each plain value inside some arguments, as text, after its nearest key."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from leaves_of(item, str(name))
    elif isinstance(value, list):
        for item in value:
            yield from leaves_of(item, key)
    elif value is not None:
        yield key, str(value)


def request_of(turn: Turn) -> ChatRequest:
    return turn.request or turn.partial_request or ChatRequest(())


def turns_of(turn: Turn, stored: Sequence[Turn]) -> list[RunTurn]:
    """Oldest first, ending with the answer's own. Stored turns replace a history that is poorer."""
    pieces = split_turns(request_of(turn).messages)
    own = pieces.pop() if pieces else []
    earlier = [_from_messages(piece, len(pieces) - n) for n, piece in enumerate(pieces)]
    usable = [each for each in stored if not each.text_removed]
    if usable and not any(each.calls for each in earlier):
        unstored = earlier[: max(len(earlier) - len(usable), 0)]
        earlier = unstored + [_from_turn(t, len(usable) - n, ()) for n, t in enumerate(usable)]
    return [*earlier, _from_turn(turn, 0, own)]


def split_turns(messages: Sequence[Message]) -> list[list[Message]]:
    """A turn starts where the user speaks after the assistant has."""
    pieces: list[list[Message]] = []
    answered = True
    for message in messages:
        if message.role == "user" and not (message.content or "").startswith(NOT_THE_USER):
            if answered:
                pieces.append([])
            answered = False
        elif message.role == "assistant":
            answered = True
        if pieces and message.role != "system":
            pieces[-1].append(message)
    return pieces


def _from_turn(turn: Turn, turns_ago: int, messages: Sequence[Message]) -> RunTurn:
    steps = {step.tool: number for number, step in enumerate(turn.steps) if step.tool is not None}
    calls, asked_in = [], 0
    for number, use in enumerate(turn.tools):
        step = steps.get(number, 2 * number + 1)
        follows_a_tool = 0 < step <= len(turn.steps) and turn.steps[step - 1].kind == "tool"
        asked_in = asked_in if follows_a_tool else step - 1
        calls.append(RunCall(use, step, turns_ago, asked_in))
    given = [each.content for each in messages if each.role == "user" and each.content]
    question = turn.question or ""
    return RunTurn(
        turns_ago=turns_ago,
        question=question,
        given=given if question in given else [question, *given],
        calls=calls,
        reply=visible_text(turn.answer or ""),
        reply_step=len(turn.steps) - 1 if turn.steps else 2 * len(turn.tools),
    )


def _from_messages(messages: Sequence[Message], turns_ago: int) -> RunTurn:
    turn, step = RunTurn(turns_ago), 0
    for place, message in enumerate(messages):
        if message.role == "user":
            turn.given.append(message.content or "")
            turn.question = turn.question if step else turn.given[-1]
        elif message.role == "assistant":
            turn.reply = "" if message.tool_calls else visible_text(message.content or "")
            turn.reply_step = step
            for use in uses_of(message, messages, place + 1):
                step += 1
                turn.calls.append(RunCall(use, step, turns_ago, turn.reply_step))
            step += 1
    return turn


def uses_of(asking: Message, messages: Sequence[Message], start: int) -> Iterator[ToolUse]:
    following = messages[start : start + len(asking.tool_calls)]
    results = [each for each in following if each.role == "tool"]
    by_id = {each.tool_call_id: each for each in results if each.tool_call_id}
    for number, call in enumerate(asking.tool_calls):
        unnamed = results[number] if not by_id and number < len(results) else None
        result = by_id.get(call.id or "", unnamed)
        if result is None or result.content is None:
            yield ToolUse(call.name, call.arguments, result_state="hidden")
        elif result.failed:
            yield ToolUse(call.name, call.arguments, error=result.content)
        else:
            yield ToolUse(call.name, call.arguments, parse_value(result.content))
