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
_LONG_STEPS, _OF_A_STEP = 30, 0.9999


@dataclass(frozen=True)
class Shares:
    unsure: float = 0.02
    resampled: float = 0.005
    labelled: float = 0.05
    split: float = 0.3
    long: float = 0.002
    late: float = 0.05  # Their classifier's span comes with the next slice, after their answer.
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
    steps: int = 0  # Tool calls before that of the classifier.

    @property
    def tool_entropy(self):
        return _entropy(self.top) + self.steps * _entropy(_OF_A_STEP)


@dataclass
class Slice:
    """Each message is (way, topic, body), where the way is `kafka` or `http`."""

    traces: list[Sent] = field(default_factory=list)
    messages: list[tuple[str, str, bytes]] = field(default_factory=list)
    late: list[tuple[str, str, bytes]] = field(default_factory=list)  # To send after these.


def make_slice(rng, count, shares):
    """Labels may come before their trace, and the spans of a split trace in any order."""
    made, bins = Slice(), max(count // _TRACES_IN_A_MESSAGE, _FEWEST_MESSAGES)
    spans, labels = ([[] for _ in range(size)] for size in (bins, _FEWEST_MESSAGES))
    late = []
    for number in range(count):
        # Every slice has a job, for the faults that wait for one.
        sent = _draw(rng, shares if number else replace(shares, resampled=1))
        made.traces.append(sent)
        home, split = rng.randrange(bins), rng.random() < shares.split
        classifier, *others = _spans(sent)
        for span in others:
            spans[rng.randrange(bins) if split or sent.steps else home].append(span)
        if rng.random() < shares.late:
            late.append(classifier)
        else:
            spans[rng.randrange(bins) if split else home].append(classifier)
        for reviewer, correct in sent.labels.items():
            label = {"trace_id": sent.trace_id, "reviewer": reviewer, "correct": correct}
            rng.choice(labels).append(label)
    # Protobuf messages that are joined read as one, with all of their spans.
    for batch in filter(None, spans):
        way = "http" if rng.random() < shares.over_http else "kafka"
        made.messages.append((way, "spans", b"".join(batch)))
    for way, batch in (("http", late[::2]), ("kafka", late[1::2])):
        made.late += [(way, "spans", b"".join(batch))] if batch else []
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
    steps = _LONG_STEPS if rng.random() < shares.long else 0
    return Sent(rng.randbytes(16).hex(), top, model, labels, steps)


def _entropy(top):
    return -sum(p * math.log(p) for p in (top, 1 - top))


def _spans(sent):
    return [
        span.replace(_STAND_IN.encode(), sent.trace_id.encode()).replace(
            bytes.fromhex(_STAND_IN), bytes.fromhex(sent.trace_id)
        )
        for span in _template(sent.top, sent.model, sent.steps)
    ]


@cache
def _template(top, model, steps):
    """The classifier's span, and then the others.

    Only a tool's span has its distribution, and only the last call the logprobs. So an answer has
    the expected scores only when all of them have been joined.
    """
    trace, history = Trace(_STAND_IN, _START), [text("user", "Which species is it?")]
    offered = [{"type": "function", "name": name} for name in ("classify_iris", "classify_page")]
    tools = {"gen_ai.tool.definitions": json.dumps(offered)}

    def classify(name, arguments, share, shown):
        call = asks((call_id := f"c{len(history)}", name, arguments))
        trace.chat(history, call, tools, model=model)
        history.extend([call, returns(call_id, shown)])
        result = {"probabilities": {"versicolor": share, "virginica": round(1 - share, 6)}}
        return trace.tool(name, arguments, result, call_id)

    for page in range(steps):
        notes = f"Page {page + 1} is next. " + "The petals are violet. " * 100
        classify("classify_page", {"page": page}, _OF_A_STEP, notes)
    classifier = classify("classify_iris", {"petal_length": 5.1}, top, "versicolor")
    trace.chat(history, REPLY, tools | {"sidecar.answer.logprobs": [LOGPROB] * 3}, model=model)
    trace.root()
    return [as_protobuf([span]) for span in sorted(trace.spans, key=lambda s: s is not classifier)]
