"""Seeded conversations in which every request repeats the prompt, the tools and the history."""

import json
import random
import string

from tests.support import otlp
from tests.support.conversations import reply, system, user

_WORDS = [
    "".join(letters.choices(string.ascii_lowercase, k=letters.randint(2, 9)))
    for letters in map(random.Random, range(2000))
]


def prose(rng, words):
    return " ".join(rng.choices(_WORDS, k=words))


PROMPT = f"You are the desk's assistant. {prose(random.Random(0), 600)}"
TOOLS = [
    {"name": name, "description": prose(random.Random(name), 60), "parameters": {"type": "object"}}
    for name in ("look_up", "refund", "notify")
]


class LongChat:
    """A turn is a question, `steps` tool calls and a reply. Its texts hold `NAME-NUMBER-canary`."""

    def __init__(self, name, turns, steps=1, session=True):
        self.name, self.session = name, f"session-{name}" if session else None
        rng = random.Random(name)
        self.turns = [
            (
                f"{self.canary(number)} {prose(rng, 25)}?",
                [{"notes": prose(rng, 110), "page": step} for step in range(steps)],
                f"{prose(rng, 50)} {self.canary(number)}.",
            )
            for number in range(turns)
        ]

    def canary(self, number):
        return f"{self.name}-{number}-canary"

    def record(self, number, prompt=PROMPT, window=None):
        """`window` is the most earlier turns that its request holds."""
        messages = system(prompt)
        for at in range(max(number - window, 0) if window else 0, number + 1):
            question, results, answer = self.turns[at]
            messages += user(question)
            for step, result in enumerate(results):
                function = {"name": "look_up", "arguments": json.dumps({"page": step})}
                call = {"id": f"c{at}-{step}", "type": "function", "function": function}
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append(
                    {"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)}
                )
            messages += reply(answer)
        offered = [{"type": "function", "function": tool} for tool in TOOLS]
        record = {"id": f"{self.name}{number}", "messages": messages, "tool_definitions": offered}
        return record | ({"session_id": self.session} if self.session else {})

    def trace(self, number, start=otlp.START):
        trace = otlp.Trace(start=start + number * 10**9)
        offered = json.dumps([{"type": "function", **tool} for tool in TOOLS])
        attributes, messages = {"gen_ai.tool.definitions": offered}, [otlp.text("system", PROMPT)]
        for at, (question, results, answer) in enumerate(self.turns[: number + 1]):
            messages.append(otlp.text("user", question))
            for step, result in enumerate(results):
                call_id, arguments = f"c{at}-{step}", {"page": step}
                asked = otlp.asks((call_id, "look_up", arguments))
                if at == number:
                    trace.chat(messages, asked, attributes)
                    trace.tool("look_up", arguments, result, call_id)
                messages += [asked, otlp.returns(call_id, result)]
            if at == number:
                trace.chat(messages, answer, attributes)
            messages.append(otlp.text("assistant", answer))
        trace.root({"session.id": self.session} if self.session else None)
        return trace
