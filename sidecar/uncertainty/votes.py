"""Turns a reply into a vote, so that equal decisions are equal text."""

import math
import re
from collections.abc import Sequence
from typing import Any

from sidecar.domain.chat import ToolCall
from sidecar.domain.evidence import Evidence, Sample, Vote
from sidecar.domain.record import Record, RecordSample
from sidecar.domain.turn import Turn
from sidecar.parsing.literals import parse_value
from sidecar.uncertainty.labels import label_in, labels_of
from sidecar.uncertainty.structure import COMMENTARY, is_prose, plain, structure_of, to_json
from sidecar.uncertainty.text import fold, opening_yes_or_no
from sidecar.uncertainty.thinking import has_thoughts, holds_more, visible_text

NO_TOOL = "(no tool)"
_EMPTY = "(empty)"
_FREE_TEXT = "(text)"
_MAX_CHOICE = 200

# One word, or up to three with no mark of a sentence. Any more would vary with each paraphrase.
_CLASS_NAME = re.compile(r"[^\s!?]{1,80}|[\w/&-]{1,40}(?: [\w/&-]{1,40}){1,2}")
_ROUTE_KEYS = (
    *("endpoint", "route", "tool", "tool_name", "function", "action", "intent"),
    *("label", "class", "category", "classification", "decision", "choice", "destination", "next"),
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "action_input")
# These echo the question, so they change with every paraphrase while the decision does not.
_ECHO_KEYS = re.compile(
    r"q|search(?:_terms?)?|input|(?:.*_)?(?:query|queries|keywords|question|prompt|text|message"
    r"|utterance|sentence|description|summary|request|content|body|details|notes?|topic|task)"
)
_NOTHING = Evidence()


def served_vote(turn: Turn) -> Vote | None:
    """The decision that the app acted on. None for prose, which holds nothing to vote on."""
    if calls := served_calls(turn):
        return vote_for_calls(calls)
    answer = visible_text(turn.answer or "")
    if not answer or "answer" in turn.gaps:
        return None
    if (structure := structure_of(answer)) is not None:
        return vote_for_value(structure)
    if _offers_tools(turn):
        return Vote(NO_TOOL)
    labels = labels_of(turn, ())
    is_a_class = _CLASS_NAME.fullmatch(answer) or label_in(answer, labels)
    return Vote(class_of(answer, labels)) if is_a_class else None


def vote_of(
    text: str, tool_calls: Sequence[ToolCall], turn: Turn, question: str | None = None
) -> Vote:
    """The vote of one reply to `question`, a paraphrase of the turn's own."""
    text = visible_text(text)
    served = served_vote(turn)
    if tool_calls:
        vote = vote_for_calls(tool_calls)
    elif (structure := structure_of(text)) is not None:
        vote = vote_for_value(structure)
    elif served_calls(turn) or _offers_tools(turn):
        vote = Vote(NO_TOOL)
    else:
        vote = Vote(class_of(text, [*labels_of(turn, ()), *([served.choice] if served else ())]))
    return Vote(vote.choice, vote.parameters, question)


def served_calls(turn: Turn) -> Sequence[ToolCall]:
    """The calls of the model's first step in the turn: the step that paraphrases repeat."""
    first: Sequence[ToolCall] = ()
    for message in reversed(turn.request.messages if turn.request else ()):
        if message.role == "user":
            break
        first = message.tool_calls or first
    if first:
        return first
    return [ToolCall(use.name, use.arguments) for use in turn.tools if not use.retriever][:1]


def vote_for_calls(calls: Sequence[ToolCall]) -> Vote:
    """Parallel calls are a set: neither their order nor a repeat matters."""
    names = sorted({call.name for call in calls})
    if all(call.arguments is None for call in calls):
        return Vote("+".join(names))
    written = {(call.name, _written(parse_value(call.arguments))) for call in calls}
    if len(written) == 1:
        return Vote(names[0], written.pop()[1])
    return Vote("+".join(names), "; ".join(f"{name}: {text}" for name, text in sorted(written)))


def vote_for_value(value: Any) -> Vote:
    """The vote of a parsed reply: one or more calls, a route, or any other value as a whole."""
    if isinstance(value, dict) and value.get("tool_calls"):
        value = value["tool_calls"]
    calls = [_call_of(item) for item in (value if isinstance(value, list) else [value])]
    if calls and all(calls):
        return vote_for_calls([call for call in calls if call])
    if isinstance(value, dict) and len(decided := _decided(value)) == 1:
        [value] = decided.values()
    return Vote(value.strip() if isinstance(value, str) else to_json(_canonical(value)))


def class_of(text: str, labels: Sequence[str]) -> str:
    """The label that a text asserts, its yes or no, or else the text itself."""
    return label_in(text, labels) or opening_yes_or_no(text) or fold(text)[:_MAX_CHOICE] or _EMPTY


def route_of(answer: str) -> str | None:
    """The route that a JSON reply names."""
    structure = structure_of(answer) if answer.startswith(("{", "`")) else None
    call = _call_of(structure)
    return call.name if call else None


def _offers_tools(turn: Turn) -> bool:
    request = turn.call_request or turn.request
    return bool(request and request.tools)


def _call_of(value: Any) -> ToolCall | None:
    if not isinstance(value, dict):
        return None
    if isinstance(value.get("function"), dict):
        value = value["function"]
    rest = _decided(value)
    arguments = next((key for key in _ARGUMENT_KEYS if key in rest), None)
    keys = ("name", *_ROUTE_KEYS) if arguments or len(rest) == 1 else _ROUTE_KEYS
    route = next((key for key in keys if isinstance(rest.get(key), str)), None)
    if route is None or is_prose(rest[route]):
        return None
    name = rest.pop(route).strip()
    return ToolCall(name, rest[arguments] if arguments else rest or None)


def _decided(value: dict[str, Any]) -> dict[str, Any]:
    return {
        key: item
        for key, item in value.items()
        if item is not None and key.lower() not in COMMENTARY
    }


def _written(arguments: Any) -> str:
    canonical = _canonical({} if arguments is None else arguments)
    if isinstance(canonical, dict):
        return ", ".join(f"{key}={to_json(item)}" for key, item in sorted(canonical.items()))
    return to_json(canonical)


def _canonical(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        present = {name: item for name, item in value.items() if item is not None}
        return {name: _canonical(item, name.lower()) for name, item in present.items()}
    if isinstance(value, list):
        items = [_canonical(item, key) for item in value]
        # Names are a set, as in the ensemble paper. Numbers are a vector, and keep their order.
        return sorted(set(items)) if all(isinstance(item, str) for item in items) else items
    if isinstance(value, str) and (key in COMMENTARY or _ECHO_KEYS.fullmatch(key)):
        return _FREE_TEXT
    return plain(value)


def evidence_of(record: Record) -> Evidence:
    if not (record.samples or record.votes):
        return _NOTHING
    votes = (_vote(value) for value in record.votes or () if value is not None)
    return Evidence(
        samples=tuple(map(_sample, record.samples or ())),
        votes=tuple(vote for vote in votes if vote.choice),
    )


def _sample(sample: RecordSample | str) -> Sample:
    if isinstance(sample, str):
        return Sample(sample)
    # A record has no token texts, so the logprobs of thoughts cannot be told from the answer's.
    logprobs = sample.token_logprobs
    if (
        logprobs is None
        or has_thoughts(sample.text)
        or holds_more(sample.text, logprobs, len(logprobs))
    ):
        return Sample(sample.text)
    # Infinity and NaN would not survive storage as JSON.
    finite = [p if p is not None and math.isfinite(p) else None for p in logprobs]
    return Sample(sample.text, tuple(finite))


def _vote(value: Any) -> Vote:
    if isinstance(value, str):
        value = visible_text(value)
        structure = structure_of(value)
        value = value if structure is None else structure
    return vote_for_value(value)
