"""Turns a conversation in OpenAI's chat shape into the spans that a traced app would send."""

import json

from tests.support.otlp import Trace

MODEL = "gpt-4o-mini"


def traced(messages, convention, tool_spans=True, definitions=()):
    """A trace of the last turn. Each of its assistant messages is a model call."""
    call, tool = _WRITERS[convention]
    trace, asked = Trace(), {}
    start = max(index for index, each in enumerate(messages) if each["role"] == "user")
    for index, message in enumerate(messages[start:], start):
        if message["role"] == "assistant":
            trace.span("chat", call(messages[:index], message, definitions))
            asked = {each["id"]: each["function"] for each in message.get("tool_calls") or ()}
        elif message["role"] == "tool" and tool_spans:
            call_id = message["tool_call_id"]
            trace.span("tool", tool(call_id, asked[call_id], message["content"]))
    trace.root()
    return trace


def outline(turn):
    """What a turn must have alike, whether it came as a record or as a trace."""
    request = turn.request or turn.partial_request
    steps = [(step.kind, step.tool, step.parent, step.text, step.finish) for step in turn.steps]
    return turn.question, turn.answer, steps, turn.tools, request.messages, request.tools


def _genai_message(message):
    if message["role"] == "tool":
        result = {"id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **result}]}
    content = message.get("content")
    parts = [] if content is None else [{"type": "text", "content": content}]
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call["id"], **call["function"]})
    return {"role": message["role"], "parts": parts}


def _genai_call(prompt, reply, definitions):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": MODEL,
        "gen_ai.input.messages": json.dumps(list(map(_genai_message, prompt))),
        "gen_ai.output.messages": json.dumps([_genai_message(reply)]),
        "gen_ai.tool.definitions": json.dumps([each["function"] for each in definitions]),
    }


def _genai_tool(call_id, function, result):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": function["name"],
        "gen_ai.tool.call.id": call_id,
        "gen_ai.tool.call.arguments": function["arguments"],
        "gen_ai.tool.call.result": result,
    }


def _flattened(prefix, messages):
    attributes = {}
    for index, message in enumerate(messages):
        fields = {key: message.get(key) for key in ("role", "content", "tool_call_id")}
        for place, call in enumerate(message.get("tool_calls") or ()):
            key = f"tool_calls.{place}.tool_call"
            fields[f"{key}.id"] = call["id"]
            fields |= {f"{key}.function.{name}": value for name, value in call["function"].items()}
        given = {key: value for key, value in fields.items() if value is not None}
        attributes |= {f"{prefix}.{index}.message.{key}": value for key, value in given.items()}
    return attributes


def _openinference_call(prompt, reply, definitions):
    return {
        "openinference.span.kind": "LLM",
        "llm.model_name": MODEL,
        **{f"llm.tools.{n}.tool.json_schema": json.dumps(d) for n, d in enumerate(definitions)},
        **_flattened("llm.input_messages", prompt),
        **_flattened("llm.output_messages", [reply]),
    }


def _openinference_tool(call_id, function, result):
    return {
        "openinference.span.kind": "TOOL",
        "tool.name": function["name"],
        "input.value": function["arguments"],
        "output.value": result,
    }


_WRITERS = {
    "genai": (_genai_call, _genai_tool),
    "openinference": (_openinference_call, _openinference_tool),
}
CONVENTIONS = list(_WRITERS)
