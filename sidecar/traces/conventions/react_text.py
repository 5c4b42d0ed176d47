"""Agents that write "Thought:", and then "Action:" or "Answer:", in any library's model calls."""

import re

from msgspec.structs import replace

from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.convention import Convention
from sidecar.traces.otlp.items import Span
from sidecar.traces.shapes.calls import early_stop

_ACTION = re.compile(r"^Action: .+\nAction Input:", re.M)
_ANSWER = re.compile(r"^(?:Final )?Answer:\s*(\S.*)", re.M | re.S)


def amend(span: Span, reading: SpanFacts) -> SpanFacts:
    call = reading.call
    reply = call and call.reply
    if not (call and reply and reply.content and reply.content.startswith("Thought:")):
        return reading
    if _ACTION.search(reply.content):
        call = replace(call, finish=early_stop(call.finish) or "tools")
    elif answer := _ANSWER.search(reply.content):
        call = replace(call, reply=replace(reply, content=answer[1].strip()))
    return replace(reading, call=call)


# After the conventions that may still supply the reply.
CONVENTION = Convention(prefixes=(), amend=amend, rank=9)
