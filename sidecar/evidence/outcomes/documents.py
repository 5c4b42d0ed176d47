"""A retriever's outcomes: each top document alone, in the place of all of them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from sidecar.config.tools import ToolSettings
from sidecar.domain.chat import ChatRequest
from sidecar.domain.scores import ToolReading
from sidecar.domain.turn import ToolUse
from sidecar.evidence.outcomes.message_edits import MessageEdit, ToolOutcome, pasted_whole
from sidecar.evidence.outcomes.pasted_documents import Document, find_pasted
from sidecar.parsing.json_values import MAX_DEPTH
from sidecar.uncertainty.tools.retrieval import document_weights
from sidecar.uncertainty.tools.values import decoded, snake

_TEXT_KEYS = ("page_content", "content", "text", "document", "documents", "passage", "chunk")
_SEPARATORS = ("\n\n---\n\n", "\n---\n", "\n\n", "\n")
_MAX_DEPTH = 8
_NAME_LENGTH = 120
_SEVERAL = "its result holds several searches: set path in its [tools] section to one of them"
_NOT_FOUND = (
    "its documents are not in the final call: record each document's text as the prompt has it"
)

Leaf = tuple[str, str]  # A key, and the text or number under it.
_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|(?<!\w)'(?:[^'\\]|\\.)*+'|[\[\]{}(),]""", re.DOTALL)
_HOLDS_A_VALUE = re.compile(r'"\s*[\[{]')
_KEYED_NUMBER = re.compile(r".*:\s*[-+\d.eE]+\s*", re.DOTALL)

Cut = tuple[int, int, str]


def document_outcomes(
    request: ChatRequest,
    question: str,
    use: ToolUse,
    reading: ToolReading,
    settings: ToolSettings,
    message: MessageEdit | None,
) -> list[ToolOutcome] | str:
    """The outcomes, or why they cannot be put into the request."""
    if reading.searches > 1:
        return _SEVERAL
    count = len(reading.scores or ())
    weights = document_weights(reading, settings)
    documents = _documents(use.result, count)
    names = {index: _name(index, documents) for index in weights}
    if count == 1:
        return [ToolOutcome(names[0], 1.0, ())]
    place = message or pasted_whole(request, use.result)
    # Prose may have a bracket with as many commas by chance.
    if place and isinstance(decoded(place.text), dict | list):
        kept = {index: text for index in weights if (text := keep_item(place.text, count, index))}
        if kept:
            return [ToolOutcome(names[i], weights[i], (place.saying(kept[i]),)) for i in kept]
    pasted = find_pasted(request, question, documents, message)
    if pasted is None or not all(documents[index].text for index in weights):
        return _NOT_FOUND
    return [
        ToolOutcome(names[index], weight, pasted.alone(index)) for index, weight in weights.items()
    ]


def _name(index: int, documents: Sequence[Document]) -> str:
    text = " ".join(documents[index].text[:_NAME_LENGTH].split()) if documents else ""
    return f"Document {index + 1}: {text}" if text else f"Document {index + 1}"


def _documents(result: Any, count: int) -> list[Document]:
    columns = list(_columns(result, count, "", 0))
    if not columns and isinstance(result, str):
        splits = (result.strip().split(separator) for separator in _SEPARATORS)
        columns = [("", parts) for parts in splits if len(parts) == count][:1]
    rows = (
        [leaf for key, items in columns for leaf in _leaves(items[index], key, 0)]
        for index in range(count)
    )
    return list(map(_document, rows)) if columns else []


def _columns(value: Any, count: int, key: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    """The outermost lists with one item for each document."""
    value = decoded(value)
    if isinstance(value, list) and len(value) == count:
        yield key, value
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        for name, item in _children(value, key):
            yield from _columns(item, count, name, depth + 1)


def _leaves(value: Any, key: str, depth: int) -> Iterator[Leaf]:
    if isinstance(value, dict | list):
        for name, item in _children(value, key) if depth < _MAX_DEPTH else ():
            yield from _leaves(item, name, depth + 1)
    elif isinstance(value, str):
        yield key, value.strip()
    elif isinstance(value, float):
        yield f"{key}#", str(value)


def _children(value: dict[str, Any] | list[Any], key: str) -> list[tuple[str, Any]]:
    if isinstance(value, dict):
        return [(snake(name[:100]), item) for name, item in value.items()]
    return [(key, item) for item in value]


def _document(leaves: list[Leaf]) -> Document:
    texts = [leaf for leaf in leaves if not leaf[0].endswith("#")]
    main = max(texts, key=lambda leaf: (leaf[0] in _TEXT_KEYS, len(leaf[1])), default=("", ""))
    return Document(main[1], dict(leaf for leaf in leaves if leaf != main))


@dataclass
class _Group:
    opener: str
    marks: list[int]  # Where its brackets and its own commas are.
    cuts: list[Cut] = field(default_factory=list)


def keep_item(text: str, count: int, index: int) -> str | None:
    """Keep one item of each outermost list of `count` items, since scores may lie in their own."""
    stack = [_Group("", [])]
    for token in _TOKEN.finditer(text):
        mark, group = token[0], stack[-1]
        if mark in "[{(":
            if len(stack) > MAX_DEPTH:
                return None
            stack.append(_Group(mark, [token.start()]))
        elif mark == ",":
            group.marks.append(token.start())
        elif mark in "]})" and len(stack) > 1:
            stack.pop().marks.append(token.start())
            stack[-1].cuts += _cut(text, group, count, index) or group.cuts
        elif inner := _inside_string(mark, count, index):
            group.cuts.append((token.start(), token.end(), inner))
    for start, end, kept in reversed(stack[0].cuts):
        text = text[:start] + kept + text[end:]
    return text if stack[0].cuts else None


def _cut(text: str, group: _Group, count: int, index: int) -> list[Cut]:
    marks = group.marks
    if len(marks) != count + 1 or group.opener == "(":
        return []
    items = [text[start + 1 : end] for start, end in pairwise(marks)]
    # Only a bare map of ids to scores is a ranking; one inside a result is its metadata.
    is_whole = not text[: marks[0]].strip() and not text[marks[-1] + 1 :].strip()
    if group.opener == "{" and not (is_whole and all(map(_KEYED_NUMBER.fullmatch, items))):
        return []
    start = marks[0] + 1 + len(items[0]) - len(items[0].lstrip())
    end = marks[-1] - len(items[-1]) + len(items[-1].rstrip())
    return [(start, end, items[index].strip())]


def _inside_string(literal: str, count: int, index: int) -> str | None:
    if not _HOLDS_A_VALUE.match(literal):
        return None
    try:
        kept = keep_item(json.loads(literal), count, index)
    except ValueError:
        return None
    return kept and json.dumps(kept, ensure_ascii=literal.isascii())
