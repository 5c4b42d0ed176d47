"""CLINC150's banking requests, each routed to one of fifteen endpoints."""

from functools import partial
from pathlib import Path

import msgspec

from sidecar.demo.agent import Conversation
from sidecar.domain.chat import Message
from sidecar.domain.errors import InvalidInputError
from sidecar.domain.values import parse_json
from sidecar.evaluation.data import Source
from sidecar.evaluation.tasks.task import Checks, Exam, Question, Split, Supplies

SOURCE = Source(
    ("clinc150_data_full.json", "data_full.json"),
    (
        "https://raw.githubusercontent.com/clinc/oos-eval/"
        "828f8093932c8fe6ca7936c3d2e52903b1c523de/data/data_full.json",
    ),
    "36923c3705a59e08fe9c3883d8bc2dd966ef93e22cb78ac41171782a698d56e0",
)
# The whole banking domain: each intent, and its endpoint.
ENDPOINTS = {
    name: name
    for name in (
        "freeze_account",
        "routing",
        "pin_change",
        "bill_due",
        "pay_bill",
        "account_blocked",
        "interest_rate",
        "min_payment",
        "bill_balance",
        "transfer",
        "order_checks",
        "balance",
        "spending_history",
        "transactions",
        "report_fraud",
    )
}

_PROMPT = "{question}\n\nWhich endpoint handles this? {endpoints}"
_PARTS: dict[Split, str] = {"tune": "val", "report": "test"}
_MAX_TOKENS = 16


def prepare(supplies: Supplies, split: Split) -> Exam:
    requests = read_requests(*supplies.data.read(SOURCE), _PARTS[split])
    questions = [
        Question(text, ENDPOINTS[intent], partial(_conversation, text), _checks)
        for text, intent in requests
        if intent in ENDPOINTS
    ]
    return Exam(tuple(ENDPOINTS.values()), questions)


def read_requests(path: Path, text: str, part: str) -> list[tuple[str, str]]:
    try:
        parts = msgspec.convert(parse_json(text), dict[str, object])
        return msgspec.convert(parts.get(part), list[tuple[str, str]])
    except (InvalidInputError, msgspec.ValidationError) as error:
        raise InvalidInputError(
            f'{path} must hold {{"{part}": [[request, intent], ...]}}: {error}'
        ) from None


def _conversation(question: str) -> Conversation:
    prompt = _PROMPT.format(question=question, endpoints=", ".join(ENDPOINTS.values()))
    return Conversation(question, [Message("user", prompt)], _MAX_TOKENS)


def _checks(_conversation: Conversation, said: str | None) -> Checks:
    return {"the answer named one endpoint": said is not None}
