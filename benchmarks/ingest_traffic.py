"""Seeded traffic for `benchmarks/ingest.py`: OTLP protobuf in the GenAI conventions.

A trace has four spans and about 4 KB: a call that asks for a classifier, that tool, the call that
answers, with logprobs, and the root. About one answer in ten is flagged.
"""

import itertools
import json
import random
import time
from dataclasses import dataclass, field

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans

TRACES_IN_A_MESSAGE = 128
SPLIT_SHARE = 0.3

MODEL = "gpt-4o-mini"
TEAMS = ("billing", "delivery", "returns", "account")
WORDS = """
the to I my and a of is you it for in that your order we have not was on with this be can will
please but has been an account if at from are our they when it's as no still after payment refund
card parcel address delivery days week charged twice invoice email password sent received help
why would like need know how long take ago last month yesterday today morning item wrong broken
missing box size colour return label print shop courier tracking number says arrived left door
neighbour bank statement amount shows pending cancel subscription renewed without asking change
plan price discount code checkout error page tried again login locked reset link expired phone
thanks sorry trouble team forwarded ticket reply within hours working usually meanwhile check
settings keep receipt photo attach replacement free charge warehouse stock available expected date
customer support details confirm name postcode recent purchase credit balance voucher gift update
""".split()  # noqa: SIM905
_ZIPF = list(itertools.accumulate(1 / (rank + 8) for rank in range(len(WORDS))))
_TOOLS = [
    {
        "type": "function",
        "name": "classify_ticket",
        "description": "Gives the probability that each team should handle a ticket.",
        "parameters": {"type": "object", "properties": {"summary": {"type": "string"}}},
    }
]
_MILLISECOND = 10**6


@dataclass
class Batch:
    """One Kafka message, and the traces whose root span is in it."""

    value: bytes = b""
    completed: list[str] = field(default_factory=list)


def batches(traces, seed, gap):
    """A split trace's last call and root come `gap` messages after its first call and tool."""
    rng, count = random.Random(seed), -(-traces // TRACES_IN_A_MESSAGE)
    instructions = _prose(random.Random(0), 45)
    made, late = [], {}
    for number in itertools.takewhile(lambda n: n < count or late, itertools.count()):
        batch, spans = late.pop(number, None) or (Batch(), ScopeSpans())
        for _ in range(min(TRACES_IN_A_MESSAGE, traces - number * TRACES_IN_A_MESSAGE)):
            ending, last_spans = batch, spans
            if rng.random() < SPLIT_SHARE:
                ending, last_spans = late.setdefault(number + gap, (Batch(), ScopeSpans()))
            ending.completed.append(_add_trace(rng, instructions, spans, last_spans))
        if spans.spans:
            batch.value = _export(spans)
            made.append(batch)
    return made


def _export(spans):
    request = ExportTraceServiceRequest()
    resource = request.resource_spans.add()
    _set(resource.resource.attributes, {"service.name": "helpdesk"})
    spans.scope.name = "opentelemetry.instrumentation.genai.openai"
    resource.scope_spans.append(spans)
    return request.SerializeToString()


def _add_trace(rng, instructions, first_spans, last_spans):
    trace_id, root_id, start = rng.randbytes(16), rng.randbytes(8), time.time_ns()

    def add(spans, name, begin, end, attributes, span_id=None):
        span = spans.spans.add(
            trace_id=trace_id,
            span_id=span_id or rng.randbytes(8),
            parent_span_id=b"" if span_id else root_id,
            name=name,
            start_time_unix_nano=start + begin * _MILLISECOND,
            end_time_unix_nano=start + end * _MILLISECOND,
        )
        _set(span.attributes, attributes)

    asking, tool, answering = _turn(rng, instructions)
    add(first_spans, f"chat {MODEL}", 5, 400, asking)
    add(first_spans, "execute_tool classify_ticket", 405, 420, tool)
    add(last_spans, f"chat {MODEL}", 425, 1200, answering)
    root = {"gen_ai.operation.name": "invoke_agent", "session.id": rng.randbytes(8).hex()}
    add(last_spans, "invoke_agent helpdesk", 0, 1205, root, root_id)
    return trace_id.hex()


def _turn(rng, instructions):
    """The attributes of the two model calls and of the tool between them."""
    call_id, arguments = f"call_{rng.randbytes(12).hex()}", {"summary": _prose(rng, 8)}
    result = json.dumps(_prediction(rng))
    prompt = [_says("system", instructions), _says("user", _prose(rng, rng.randint(25, 55)))]
    call = {"type": "tool_call", "id": call_id, "name": "classify_ticket", "arguments": arguments}
    asks = {"role": "assistant", "parts": [call]}
    response = {"type": "tool_call_response", "id": call_id, "response": result}
    length = rng.randint(20, 40)
    answering = _chat(
        rng,
        [*prompt, asks, {"role": "tool", "parts": [response]}],
        _says("assistant", _prose(rng, length)),
    )
    answering["sidecar.answer.logprobs"] = [-rng.expovariate(5) for _ in range(length)]
    tool = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "classify_ticket",
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": json.dumps(arguments),
        "gen_ai.tool.call.result": result,
    }
    return _chat(rng, prompt, asks), tool, answering


def _chat(rng, messages, reply):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.response.id": f"chatcmpl-{rng.randbytes(14).hex()}",
        "gen_ai.usage.input_tokens": rng.randint(100, 300),
        "gen_ai.tool.definitions": json.dumps(_TOOLS),
        "gen_ai.input.messages": json.dumps(messages),
        "gen_ai.output.messages": json.dumps([reply]),
    }


def _prediction(rng):
    teams, doubt = rng.sample(TEAMS, len(TEAMS)), 0.01 + 0.3 * rng.random() ** 6
    shares = (1 - doubt, 0.7 * doubt, 0.2 * doubt, 0.1 * doubt)
    odds = {team: round(share, 4) for team, share in zip(teams, shares, strict=True)}
    return {"label": teams[0], "probabilities": odds}


def _says(role, text):
    return {"role": role, "parts": [{"type": "text", "content": text}]}


def _prose(rng, words):
    return " ".join(rng.choices(WORDS, cum_weights=_ZIPF, k=words)).capitalize() + "."


def _set(pairs, attributes):
    for key, value in attributes.items():
        holder = pairs.add(key=key).value
        if isinstance(value, str):
            holder.string_value = value
        elif isinstance(value, int):
            holder.int_value = value
        else:
            for number in value:
                holder.array_value.values.add(double_value=number)
