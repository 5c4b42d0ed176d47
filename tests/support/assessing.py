"""Builds turns and scores them, for tests of the estimators."""

from sidecar.config.tools import ToolSettings
from sidecar.domain.chat import Token
from sidecar.domain.evidence import Evidence
from sidecar.domain.turn import ToolUse, Turn
from sidecar.parsing.records import read_record
from sidecar.traces import turn_of
from sidecar.uncertainty import assess, evidence_of

IRIS = ("setosa", "versicolor", "virginica")


def turn(**fields):
    return Turn(**{"id": "t", "service": "app", "question": "Q?", "answer": "An answer."} | fields)


def tokens(*pieces):
    """Tokens from (text, logprob) pairs."""
    return tuple(Token(logprob, text) for text, logprob in pieces)


def assessed(evidence=None, **fields):
    return assess(turn(**fields), evidence or Evidence(), {})


def assessed_record(**fields):
    record = read_record({"question": "Q?", "answer": "An answer."} | fields)
    return assess(turn_of(record), evidence_of(record), {})


def reading(name, result, settings=None, **fields):
    """How one tool call is read, with the settings of its [tools] section."""
    tools = {name: ToolSettings(**settings)} if settings else {}
    return assess(turn(tools=(ToolUse(name, {}, result, **fields),)), Evidence(), tools).tools[0]
