"""CLINC150's requests to an assistant, each routed to one of ten endpoints."""

from functools import partial
from pathlib import Path

import msgspec

from sidecar.demo.agent import Conversation
from sidecar.domain.chat import Message
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.data import DataFile
from sidecar.evaluation.tasks.task import Checks, Question, QuestionSet, Split, TaskResources
from sidecar.parsing.json_values import parse_json

SOURCE = DataFile(
    ("clinc150_data_full.json", "data_full.json"),
    (
        "https://raw.githubusercontent.com/clinc/oos-eval/"
        "828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json",
    ),
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
# Intents with names of one word, most of them beside a near neighbour.
ENDPOINTS = (
    *("balance", "transfer", "recipe", "calories", "reminder"),
    *("alarm", "directions", "traffic", "weather", "translation"),
)
_RENAMED = {"translate": "translation"}  # The model writes the noun.

_PROMPT = 'Request: "{question}"\nWhich of these is the request about? {endpoints}'
_PARTS: dict[Split, str] = {"tune": "val", "report": "test"}
_MAX_TOKENS = 8


def prepare(resources: TaskResources, split: Split) -> QuestionSet:
    requests = read_requests(*resources.data.read(SOURCE), _PARTS[split])
    questions = [
        Question(text, endpoint, partial(_conversation, text), _checks)
        for text, intent in requests
        if (endpoint := _RENAMED.get(intent, intent)) in ENDPOINTS
    ]
    return QuestionSet(ENDPOINTS, questions)


def read_requests(path: Path, text: str, part: str) -> list[tuple[str, str]]:
    try:
        parts = msgspec.convert(parse_json(text), dict[str, object])
        return msgspec.convert(parts.get(part), list[tuple[str, str]])
    except (InvalidInputError, msgspec.ValidationError) as error:
        raise InvalidInputError(
            f'{path} must hold {{"{part}": [[request, intent], ...]}}: {error}'
        ) from None


def _conversation(question: str) -> Conversation:
    prompt = _PROMPT.format(question=question, endpoints=", ".join(ENDPOINTS))
    return Conversation(question, [Message("user", prompt)], _MAX_TOKENS)


def _checks(_conversation: Conversation, said: str | None) -> Checks:
    return {"the answer named one endpoint": said is not None}
