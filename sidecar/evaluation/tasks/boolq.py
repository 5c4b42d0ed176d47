"""BoolQ's yes-or-no questions, answered from the passage that a retriever ranks first."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from sidecar.demo.agent import Conversation
from sidecar.domain.chat import Message
from sidecar.domain.errors import InvalidInputError
from sidecar.evaluation.data import DataFile
from sidecar.evaluation.tasks.task import (
    Checks,
    Question,
    QuestionSet,
    Split,
    TaskResources,
    split_of,
)
from sidecar.parsing.json_values import parse_json
from sidecar.providers.backends import require_torch

_EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_EMBEDDED_TOKENS = 256  # As its model card has it.
_BATCH = 16
SOURCE = DataFile(
    ("boolq_dev.jsonl", "dev.jsonl"),
    (
        "https://storage.googleapis.com/boolq/dev.jsonl",
        # A copy, since the publisher's address has not always served the file.
        "https://raw.githubusercontent.com/dwzhu-pku/boolqQA/"
        "a88d374e9d0b9fa6712e33a80aefdc916ba6718a/datafile/dev.jsonl",
    ),
    "ebc29ea3808c5c611672384b3de56e83349fe38fc1fe876fd29b674d81d0a80a",
)
LABELS = ("no", "yes")

_PROMPT = "{passage}\n\nAnswer yes or no: {question}?"
_RETRIEVED = 5
# With the question, this fits the 512 tokens of the smallest models. 3% of passages are longer.
_MAX_PASSAGE = 1300
_MAX_TOKENS = 8


class Embedder:
    def __init__(self, resources: TaskResources) -> None:
        self._resources = resources

    def embed(self, texts: Sequence[str], what: str) -> np.ndarray:
        """A row of unit length for each text."""
        by_length = sorted(set(texts), key=lambda text: (len(text), text))
        rows: list[bytes] = []
        while batch := by_length[len(rows) : len(rows) + _BATCH]:
            rows += self._resources.journal.recall(_EMBEDDING_MODEL, batch, self._compute, bytes)
            self._resources.progress(f"Embedding {what}", len(rows), len(by_length))
        known = dict(zip(by_length, rows, strict=True))
        return np.array([np.frombuffer(known[text], "<f4") for text in texts])

    def _compute(self, texts: list[str]) -> list[bytes]:
        network, tokenizer = self._loaded
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=_EMBEDDED_TOKENS, return_tensors="pt"
        ).to(network.device)
        sums = (network(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        rows = (sums / sums.norm(dim=1, keepdim=True)).cpu().numpy().astype("<f4")
        return [row.tobytes() for row in rows]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        require_torch("the retriever")
        from sidecar.providers.local.loading import load_encoder

        return load_encoder(_EMBEDDING_MODEL, self._resources.device)


class BoolqRow(msgspec.Struct, frozen=True):
    question: str
    passage: str
    answer: bool
    title: str = ""

    @property
    def document(self) -> str:
        text = f"{self.title}: {self.passage}" if self.title else self.passage
        return text[:_MAX_PASSAGE].strip()


def prepare(resources: TaskResources, split: Split) -> QuestionSet:
    """Every passage can be retrieved. Questions on one article are all in one split."""
    rows = read_rows(*resources.data.read(SOURCE))
    documents = sorted({row.document for row in rows})
    asked = [row for row in rows if split_of(row.title or row.passage) == split]
    embedder = Embedder(resources)
    index = embedder.embed(documents, "passages")
    queries = embedder.embed([row.question for row in asked], "questions")
    questions = [
        Question(
            row.question,
            LABELS[row.answer],
            partial(_conversation, row.question, query, documents, index),
            partial(_checks, row),
        )
        for row, query in zip(asked, queries, strict=True)
    ]
    return QuestionSet(LABELS, questions)


def read_rows(path: Path, text: str) -> list[BoolqRow]:
    """JSON Lines as published, or one JSON array."""
    place = str(path)
    try:
        if text.lstrip().startswith("["):
            return msgspec.convert(parse_json(text), list[BoolqRow], strict=False)
        rows = []
        for number, line in enumerate(text.split("\n"), 1):
            place = f"{path}, line {number}"
            if line.strip():
                rows.append(msgspec.convert(parse_json(line), BoolqRow, strict=False))
    except (InvalidInputError, msgspec.ValidationError) as error:
        raise InvalidInputError(f"{place}: {error}") from None
    return rows


def _conversation(
    question: str, query: np.ndarray, documents: Sequence[str], index: np.ndarray
) -> Conversation:
    cosines = index @ query
    found: list[dict[str, Any]] = [
        {"id": str(place), "content": documents[place], "score": round(float(cosines[place]), 4)}
        for place in np.argsort(-cosines, kind="stable")[:_RETRIEVED]
    ]
    prompt = _PROMPT.format(passage=found[0]["content"], question=question)
    return Conversation(question, [Message("user", prompt)], _MAX_TOKENS, documents=found)


def _checks(row: BoolqRow, conversation: Conversation, said: str | None) -> Checks:
    return {
        "the right passage came first": conversation.documents[0]["content"] == row.document,
        "the answer was yes or no": said is not None,
        "the answer was yes": said == "yes",
    }
