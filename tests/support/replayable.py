"""Answers that can be replayed, and a model server that plays their app."""

import json

from sidecar.config.settings import Settings
from sidecar.evidence.resampler import EvidenceTask, Resampler
from sidecar.parsing.records import read_record
from sidecar.traces import turn_of
from sidecar.uncertainty import assess, evidence_of
from tests.support.model_server import Says, in_turn
from tests.support.records import iris_record

QUESTION = "Which iris species has sepal length 6.0 cm and sepal width 2.7 cm?"
ARGUMENTS = {"length": 6.0, "width": 2.7}
CLASSIFY = Says(calls=[("classify_iris", ARGUMENTS)])
SEARCH = Says(calls=[("search", {"query": "iris"})])
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}
    for name in ("classify_iris", "search")
]


def replayable_record(answer_id="a1", top=0.9, question=QUESTION, **fields):
    """The record of a turn that called a classifier, with all that a replay needs."""
    record = iris_record(answer_id, top, question=question, answer="It is versicolor.")
    [tool] = record["tools"]
    tool["arguments"] = ARGUMENTS
    function = {"name": tool["name"], "arguments": json.dumps(ARGUMENTS)}
    messages = [
        {"role": "system", "content": "Use the tools."},
        {"role": "user", "content": question},
        {"role": "assistant", "tool_calls": [{"id": "c1", "function": function}]},
        {"role": "tool", "tool_call_id": "c1", "content": json.dumps(tool["result"])},
    ]
    record |= {"messages": messages, "tool_definitions": TOOLS} | fields
    return {name: value for name, value in record.items() if value is not None}


def play_the_app(server):
    """Seven samples in ten agree with the served answer, and all votes with its call."""
    server.scripts["sample"] = in_turn(*["It is versicolor."] * 7, *["It is virginica."] * 3)
    server.scripts["vote"] = in_turn(CLASSIFY)
    return server


def server_settings(server, backend=None, **resample):
    """The papers' methods alone. The server compares meanings too, so that no test loads torch."""
    backends = [server.backend(**backend or {})]
    defaults = {"judge": "server", "step_votes": 0, "burst": 1}
    return {"backends": backends, "resample": defaults | resample, "judge": {"enabled": False}}


def task_of(record, **options):
    read = read_record(record)
    return EvidenceTask(turn_of(read), evidence_of(read), **options)


def resampled(server, record, backend=None, **resample):
    """The evidence for one record, and its assessment."""
    task = task_of(record)
    [evidence] = Resampler(Settings(**server_settings(server, backend, **resample))).resample(
        [task]
    )
    return evidence, assess(task.turn, evidence, {})
