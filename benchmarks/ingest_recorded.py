"""Recorded runs as the traffic of `benchmarks/ingest.py`.

A file has one run on each line, with `id`, `service`, `model` and `messages` in OpenAI's shape, and
may be gzipped. Each turn of the user becomes a trace, and a run's traces share a session id.
"""

import gzip
import json
import random
import time
from itertools import islice, zip_longest

from benchmarks.ingest_traffic import Batch
from tests.support.agent_runs import SpanWriter, returns, says

MESSAGE_BYTES = 500_000


def recorded_batches(path, most=None):
    """All conversations go on side by side, so a turn comes well after the one before it."""
    rng, start = random.Random(0), time.time_ns() - 600 * 10**9
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        conversations = [list(_turns(json.loads(line), rng, start)) for line in islice(lines, most)]
    made = [Batch()]
    for turns in zip_longest(*conversations):
        for trace_id, export in filter(None, turns):
            if len(made[-1].value) + len(export) > MESSAGE_BYTES and made[-1].value:
                made.append(Batch())
            made[-1].value += export
            made[-1].completed.append(trace_id)
    return made


def _turns(run, rng, start):
    history, calls, writer = [], {}, None
    for message in run["messages"]:
        writer = writer or SpanWriter(rng, start, run["service"], run["model"])
        role, content = message["role"], message.get("content") or ""
        if role == "tool":
            call_id = message.get("tool_call_id") or ""
            if call := calls.get(call_id):
                writer.tool(call["name"], call_id, call["arguments"], content)
            history.append(returns(call_id, content))
            continue
        said = says(role, content) if content else {"role": role, "parts": []}
        calls = {each.get("id") or "": each["function"] for each in message.get("tool_calls") or ()}
        said["parts"] += [{"type": "tool_call", "id": key} | call for key, call in calls.items()]
        if role == "assistant" and any(each["role"] == "user" for each in history):
            writer.chat(history, said)
            if not calls:
                writer.root({"session.id": run["id"]})
                yield writer.trace_id.hex(), writer.export()
                start, writer = writer.now, None
        history.append(said)
