"""A turn that stops at a tool call in one trace, and goes on in another.

That happens when a person must approve the call, or when the tool runs in the user's browser.
"""

from collections.abc import Sequence

from sidecar.domain.chat import ToolCall
from sidecar.domain.turn import Turn
from sidecar.domain.values import digest
from sidecar.traces.assembly.calls import Step
from sidecar.traces.assembly.conversation import Round

# A shorter id is a counter or the tool's name, which other turns have too.
_UNIQUE_LENGTH = 20
_MAX_CALLS = 20


def paused_calls(service: str, last: Step) -> tuple[str, ...]:
    calls = last.call.reply.tool_calls if last.call.reply else ()
    return tuple(sorted({_key(service, last, call) for call in calls[:_MAX_CALLS]}))


def resumed_calls(service: str, last: Step, rounds: Sequence[Round]) -> tuple[str, ...]:
    """One call of each round that no span of this trace shows."""
    keys = set()
    for each in rounds[-_MAX_CALLS:]:
        if each.exchanges and not (each.said and each.said.hosted):
            first = each.exchanges[0]
            if first.step is None:
                unnamed = ToolCall("", id=first.result.tool_call_id if first.result else None)
                keys.add(_key(service, last, first.call or unnamed))
    return tuple(sorted(keys))


def resumes(later: Turn, paused: Turn) -> bool:
    if later.trace_id == paused.trace_id or set(later.resumed_calls).isdisjoint(
        paused.paused_calls
    ):
        return False
    if later.time and paused.time and later.time < paused.time:
        return False
    pairs = ((later.sessions, paused.sessions), (later.user_ids, paused.user_ids))
    return not any(ours and theirs and set(ours).isdisjoint(theirs) for ours, theirs in pairs)


def _key(service: str, step: Step, call: ToolCall) -> str:
    if call.id and len(call.id) >= _UNIQUE_LENGTH and not (call.name and call.name in call.id):
        return digest(service, call.id)
    return digest(service, step.question, call)
