"""What agents and chains were given and gave back: the user's question, and the answer."""

from typing import Any

from sidecar.domain.chat import NOT_THE_USER
from sidecar.domain.parsed_span import SpanFacts, TracedMessage
from sidecar.traces.shapes.messages import read_messages
from sidecar.traces.shapes.reprs import is_repr
from sidecar.traces.shapes.values import as_json, first, sequence, structure, text

# A chain's longer input is a document or a dump of state, and is not worth keeping or parsing.
MAX_INPUT_LENGTH = 8000

_QUESTION_KEYS = (
    *("question", "query", "query_str", "q", "task", "user_input", "user_message", "user_prompt"),
    *("input", "inputs", "input_args", "messages", "message", "prompt", "kwargs"),
)
_ANSWER_KEYS = (
    *("answer", "final_answer", "final_output", "output", "raw", "reply", "response", "result"),
    *("last_message", "messages", "content", "_value"),
)


def question_index(messages: tuple[TracedMessage, ...]) -> int | None:
    """Where the current turn starts: at the last message that the user really wrote."""
    index = len(messages)
    while index:
        index -= 1
        said = messages[index]
        if said.role == "user" and not (index and (said.content or "").startswith(NOT_THE_USER)):
            return index
    return None


def read_run(given: Any, output: Any, *, agent: bool) -> SpanFacts:
    """An agent's or a chain's span. A chain with no question is one of a framework's own steps."""
    question = question_in(structure(given)) if agent or is_short(given) else None
    answer = answer_in(structure(output)) if agent or question else None
    return SpanFacts(agent=agent, links=not agent, question=question, answer=answer)


def question_in(value: Any) -> str | None:
    if isinstance(value, dict):
        if len(positional := sequence(value.get("args"))) == 1:
            return question_in(positional[0])
        return question_in(first(value, *_QUESTION_KEYS))
    if isinstance(value, list):
        match value[-1:]:
            case [["user" | "human", str() as said]]:  # LangChain's short form of a message.
                return question_in(said)
        messages = read_messages(value)
        index = question_index(messages)
        return None if index is None else messages[index].content
    return _words(value)


def answer_in(value: Any) -> str | None:
    if isinstance(value, list):
        replies = read_messages(value[-1:])[-1:]
        done = replies and replies[0].role == "assistant" and not replies[0].tool_calls
        return _words(replies[0].content) if done else None
    if not isinstance(value, dict):
        return _words(value)
    if "content" in value and ("role" in value or "type" in value):
        return answer_in([value])
    if isinstance(structured := value.get("structured_response"), dict):  # LangChain's agents
        return as_json(structured)
    return answer_in(first(value, *_ANSWER_KEYS))


def text_of_fields(fields: Any) -> str | None:
    """A lone value as it is, and several as JSON."""
    if isinstance(fields, dict) and len(fields) == 1:
        [fields] = fields.values()
    if fields is None or fields == {}:
        return None
    return text(fields) if isinstance(fields, str) else as_json(fields)


def is_short(value: Any) -> bool:
    return not isinstance(value, str) or len(value) <= MAX_INPUT_LENGTH


def _words(value: Any) -> str | None:
    said = text(value)
    return said if said and not is_repr(said) else None
