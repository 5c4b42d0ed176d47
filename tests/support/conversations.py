"""Conversations in OpenAI's chat shape, scored as the first answer of a service."""

import json
from datetime import UTC, datetime
from itertools import count

from sidecar.answers.presenting import present
from sidecar.answers.scoring import Scorer
from sidecar.config.settings import Settings
from sidecar.parsing.records import read_record
from sidecar.signals import Run
from sidecar.traces import turn_of

_SCORER = Scorer(Settings())
_IDS = count()


def system(text):
    return [{"role": "system", "content": text}]


def user(text):
    return [{"role": "user", "content": text}]


def reply(text):
    return [{"role": "assistant", "content": text}]


def calls(*made):
    """One model call that asks for each (name, arguments, result), and their results."""
    asked, results = [], []
    for name, arguments, result in made:
        call_id = f"c{next(_IDS)}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        asked.append({"id": call_id, "type": "function", "function": function})
        content = result if isinstance(result, str) else json.dumps(result)
        results.append({"role": "tool", "tool_call_id": call_id, "content": content})
    return [{"role": "assistant", "tool_calls": asked}, *results]


def call(name, arguments, result):
    return calls((name, arguments, result))


def record_of(*pieces, **fields):
    return {"messages": [message for piece in pieces for message in piece], **fields}


def run_of(*pieces, **fields):
    return Run(turn_of(read_record(record_of(*pieces, **fields))))


def answer_to(*pieces, **fields):
    record = read_record(record_of(*pieces, **fields))
    return present(_SCORER.score_record(record, datetime.now(UTC)))


def found(answer):
    return [(each.code, each.quote) for each in answer.findings]


def codes(answer):
    return [each.code for each in answer.findings]
