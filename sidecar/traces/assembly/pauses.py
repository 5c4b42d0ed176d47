"""A turn that stops at a tool call in one trace, and goes on in another.

That happens when a person must approve the call, or when the tool runs in the user's browser.
"""

from collections.abc import Sequence

from sidecar.domain.chat import ToolCall
from sidecar.domain.ids import digest
from sidecar.domain.turn import Turn
from sidecar.traces.assembly.calls import ModelCall
from sidecar.traces.assembly.conversation import Round
from sidecar.traces.shapes.hosted import APPROVED_ID

# A shorter id is a counter or the tool's name, which other turns have too.
_UNIQUE_LENGTH = 20
_MAX_CALLS = 20


def paused_calls(service: str, last: ModelCall) -> tuple[str, ...]:
    calls = last.call.reply.tool_calls if last.call.reply else ()
    return tuple(sorted({_key(service, last, call) for call in calls[:_MAX_CALLS]}))


def resumed_calls(service: str, last: ModelCall, rounds: Sequence[Round]) -> tuple[str, ...]:
    """One call of each round that no span of this trace shows."""
    keys = set()
    for each in rounds[-_MAX_CALLS:]:
        first = each.exchanges[0] if each.exchanges else None
        if first and first.step is None and not (each.said and each.said.hosted):
            unnamed = ToolCall("", id=first.result.tool_call_id if first.result else None)
            keys.add(_key(service, last, first.call or unnamed))
    hosted = [call for said in last.call.hosted for call in said.tool_calls][:_MAX_CALLS]
    keys.update(_key(service, last, c) for c in hosted if (c.id or "").startswith(APPROVED_ID))
    return tuple(sorted(keys))


def resumes(later: Turn, paused: Turn) -> bool:
    """Whether `later` went on from where `paused` had stopped."""
    shared = set(later.resumed_calls).intersection(paused.paused_calls)
    if not shared or later.trace_id == paused.trace_id:
        return False
    if later.time and paused.time and later.time < paused.time:
        return False
    pairs = ((later.sessions, paused.sessions), (later.user_ids, paused.user_ids))
    return not any(ours and theirs and set(ours).isdisjoint(theirs) for ours, theirs in pairs)


def _key(service: str, step: ModelCall, call: ToolCall) -> str:
    if call.id and len(call.id) >= _UNIQUE_LENGTH and not (call.name and call.name in call.id):
        return digest(service, call.id)
    return digest(service, step.question, call)
