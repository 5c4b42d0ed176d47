"""The soak's input: traces whose scores are known beforehand, and their labels."""

import json
import math
import time
from dataclasses import dataclass, field, replace
from functools import cache

from tests.support.otlp import Trace, as_protobuf, asks, returns, text

RESAMPLED_MODEL, OTHER_MODEL = "resampled", "plain"
REPLY, LOGPROB = "It is versicolor.", -0.125
SURE, UNSURE = 0.99, 0.55

_STAND_IN = "5a" * 8 + "a5" * 8
_START = time.time_ns()
_TRACES_IN_A_MESSAGE = 60
_FEWEST_MESSAGES = 12


@dataclass(frozen=True)
class Shares:
    unsure: float = 0.02
    resampled: float = 0.005
    labelled: float = 0.05
    split: float = 0.3
    over_http: float = 0.1
    repeated: float = 0.02
    held_back: float = 0  # Of the messages. They are sent while the fault lasts.


@dataclass(frozen=True)
class Sent:
    """One trace. `labels` holds what each reviewer says; they agree."""

    trace_id: str
    top: float
    model: str
    labels: dict[str, bool]

    @property
    def tool_entropy(self):
        return -sum(p * math.log(p) for p in (self.top, 1 - self.top))


@dataclass
class Slice:
    """Each message is (way, topic, body), where the way is `kafka` or `http`."""

    traces: list[Sent] = field(default_factory=list)
    messages: list[tuple[str, str, bytes]] = field(default_factory=list)


def make_slice(rng, count, shares):
    """Labels may come before their trace, and the spans of a split trace in any order."""
    made, bins = Slice(), max(count // _TRACES_IN_A_MESSAGE, _FEWEST_MESSAGES)
    spans, labels = ([[] for _ in range(size)] for size in (bins, _FEWEST_MESSAGES))
    for number in range(count):
        # Every slice has a job, for the faults that wait for one.
        sent = _draw(rng, shares if number else replace(shares, resampled=1))
        made.traces.append(sent)
        home, split = rng.randrange(bins), rng.random() < shares.split
        for span in _spans(sent):
            spans[rng.randrange(bins) if split else home].append(span)
        for reviewer, correct in sent.labels.items():
            label = {"trace_id": sent.trace_id, "reviewer": reviewer, "correct": correct}
            rng.choice(labels).append(label)
    # Protobuf messages that are joined read as one, with all of their spans.
    for batch in filter(None, spans):
        way = "http" if rng.random() < shares.over_http else "kafka"
        made.messages.append((way, "spans", b"".join(batch)))
    for batch in filter(None, labels):
        made.messages.append(
            (rng.choice(["http", "kafka"]), "feedback", json.dumps(batch).encode())
        )
    made.messages += [each for each in made.messages if rng.random() < shares.repeated]
    rng.shuffle(made.messages)
    return made


def _draw(rng, shares):
    reviewers = rng.choice([["one"], ["one", "two"]]) if rng.random() < shares.labelled else []
    top = UNSURE if rng.random() < shares.unsure else SURE
    model = RESAMPLED_MODEL if rng.random() < shares.resampled else OTHER_MODEL
    labels = dict.fromkeys(reviewers, rng.random() < top)
    return Sent(rng.randbytes(16).hex(), top, model, labels)


def _spans(sent):
    return [
        span.replace(_STAND_IN.encode(), sent.trace_id.encode()).replace(
            bytes.fromhex(_STAND_IN), bytes.fromhex(sent.trace_id)
        )
        for span in _template(sent.top, sent.model)
    ]


@cache
def _template(top, model):
    """Only the tool's span has the distribution, and only the last call the logprobs.

    So an answer has the expected scores only when both have been joined.
    """
    trace = Trace(_STAND_IN, _START)
    arguments = {"petal_length": 5.1}
    asked, call = text("user", "Which species is it?"), asks(("c1", "classify_iris", arguments))
    tools = {"gen_ai.tool.definitions": json.dumps([{"type": "function", "name": "classify_iris"}])}
    trace.chat([asked], call, tools, model=model)
    result = {"probabilities": {"versicolor": top, "virginica": round(1 - top, 6)}}
    trace.tool("classify_iris", arguments, result, "c1")
    stated = tools | {"sidecar.answer.logprobs": [LOGPROB] * 3}
    trace.chat([asked, call, returns("c1", "versicolor")], REPLY, stated, model=model)
    trace.root()
    return [as_protobuf([span]) for span in trace.spans]
