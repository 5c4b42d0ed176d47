"""Turns whose tools have several likely outcomes."""

import json

from sidecar.config.settings import Settings
from sidecar.evidence.outcomes.joint_outcomes import joint_outcomes_of
from tests.support.replayable import task_of

QUESTION = "Is the museum open on Monday?"
TEXTS = [
    'The museum\'s "old wing" is open every day, from nine in the morning.\nEntry is free.',
    "The café and the museum are closed on Mondays, and on public holidays.",
    "Tickets for the museum, and for its gardens, are sold at the north gate.",
]


def hits(*scores):
    return [
        {"id": f"doc-{'abc'[n]}", "title": f"Page {'ABC'[n]}", "content": TEXTS[n], "score": score}
        for n, score in enumerate(scores)
    ]


def called(*tools, answer="Yes", earlier=(), **fields):
    """A record whose tools, each a name and a result, answered in tool messages."""
    calls = [
        {"id": f"c{n}", "function": {"name": name, "arguments": "{}"}}
        for n, (name, _) in enumerate(tools)
    ]
    texts = [each if isinstance(each, str) else json.dumps(each) for _, each in tools]
    messages = [
        *earlier,
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "tool_calls": calls},
        *({"role": "tool", "tool_call_id": f"c{n}", "content": t} for n, t in enumerate(texts)),
    ]
    return _record(tools, messages, answer) | fields


def pasted(prompt, *tools, answer="Yes", system=None):
    """A record whose app wrote its tools' results into the prompt."""
    messages = [{"role": "system", "content": system}] if system else []
    return _record(tools, [*messages, {"role": "user", "content": prompt}], answer)


def _record(tools, messages, answer):
    used = [{"name": name, "result": result} for name, result in tools]
    return {
        "question": QUESTION,
        "answer": answer,
        "model": "m",
        "tools": used,
        "messages": messages,
    }


def worlds(record, tools=None, **resample):
    turn = task_of(record).turn
    settings = Settings(tools=tools or {}, resample={"marginal_mass": 1} | resample)
    return joint_outcomes_of(turn, turn.request, settings)


def last_texts(found):
    assert not isinstance(found, str), found
    return [world.request.messages[-1].content for world in found]
