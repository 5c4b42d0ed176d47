"""A run of an agent that has no logprobs and plain tools, as a record."""

import json


def called(name, arguments, result, call_id="c1"):
    function = {"name": name, "arguments": json.dumps(arguments)}
    text = result if isinstance(result, str) else json.dumps(result)
    return [
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": function}]},
        {"role": "tool", "tool_call_id": call_id, "content": text},
    ]


def refund(answer_id, failed=True, reply="Your refund of $40 was sent.", before=(), **fields):
    """With `failed`, the tool times out and the reply reports success all the same."""
    result = "Error: timed out" if failed else {"status": "refunded", "amount": 40}
    messages = [
        *before,
        {"role": "user", "content": "Please refund my order 7."},
        *called("refund", {"order": 7}, result),
        {"role": "assistant", "content": reply},
    ]
    return {"id": answer_id, "service": "shop", "model": "hosted", "messages": messages} | fields
