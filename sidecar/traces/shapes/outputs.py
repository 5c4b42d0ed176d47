"""Finds the reply among the messages of a response."""

from typing import Any, NamedTuple

from msgspec.structs import replace

from sidecar.domain.parsed_span import TracedMessage
from sidecar.traces.shapes.hosted import approval_as_call
from sidecar.traces.shapes.messages import read_answering, read_messages
from sidecar.traces.shapes.values import text


class Output(NamedTuple):
    """A response: the calls that the provider ran with their results, and then the reply."""

    hosted: tuple[TracedMessage, ...] = ()
    reply: TracedMessage | None = None


def read_reply(value: Any) -> TracedMessage | None:
    return read_output(value).reply


def read_output(value: Any) -> Output:
    """The first choice among output messages, after any reasoning or tools of the provider."""
    items = [each for each in (value if isinstance(value, list) else [value]) if type(each) is dict]
    if not items:
        return Output((), TracedMessage("assistant", content) if (content := text(value)) else None)
    messages: list[TracedMessage] = []
    for item in items:
        messages += read_answering(item, may_be_result=bool(messages))
    if len(messages) == 1 and messages[0].role == "assistant" and not messages[0].hosted:
        return Output((), messages[0])
    before, rest = _split_hosted(messages)
    reply = next((said for said in rest if said.content or said.tool_calls), None)
    return _output(before, reply or next(iter(rest), None))


def read_items(items: list[Any]) -> Output:
    """The output of the Responses API, whose items are all one choice."""
    before, rest = _split_hosted(list(read_messages(list(map(approval_as_call, items)))))
    return _output(before, rest[-1] if rest else None)


def _split_hosted(messages: list[TracedMessage]) -> tuple[list[TracedMessage], list[TracedMessage]]:
    """The messages up to the provider's last call or result, and the assistant's after those."""
    ends = [index for index, said in enumerate(messages, 1) if said.hosted or said.role == "tool"]
    end = ends[-1] if ends else 0
    before = [said for said in messages[:end] if said.content is not None or said.tool_calls]
    return before, [said for said in messages[end:] if said.role == "assistant"]


def _output(before: list[TracedMessage], reply: TracedMessage | None) -> Output:
    if not before:
        return Output((), reply)
    # A call of the app's own tools may stand before one of the provider's.
    answered = {said.tool_call_id for said in before}
    waiting = [
        said
        for said in before
        if said.tool_calls
        and not said.hosted
        and answered.isdisjoint(c.id for c in said.tool_calls)
    ]
    before = [said for said in before if said not in waiting]
    reply = reply or TracedMessage("assistant")
    calls = (*(call for said in waiting for call in said.tool_calls), *reply.tool_calls)
    if reply.content is None and not calls:
        # Some libraries list a message's text before its calls, whatever their order was.
        texts = [said.content for said in before if said.role == "assistant" and said.content]
        reply = TracedMessage("assistant", texts[-1] if texts else None)
        before = [replace(s, content=None) if s.role == "assistant" else s for s in before]
    return Output(tuple(before), replace(reply, tool_calls=calls))
