"""Asks a model to reword a question, and reads what it wrote."""

import re
from itertools import pairwise

from sidecar.domain.chat import ChatRequest, Message
from sidecar.providers.meter import text_tokens
from sidecar.providers.model import Completion, Prompt
from sidecar.uncertainty import visible_text

# Asked freely, a small model drifts or answers. Told how to start, it rewords, and each start
# gives another variant even at a low temperature.
_OPENINGS = (
    *("Could you", "Please", "I want to", "Tell me", "I need", "Can you help me", "I would like"),
    *("Do you know", "What", "I wonder", "Help me", "Let me know", "Would you", "I am trying to"),
    *("Is it possible to", "Can you", "Find", "I'd like to", "Kindly", "Will you", "I'm hoping to"),
    *("Show me", "May I ask", "My question is", "I am asking", "How", "Go ahead and", "Just"),
)
_EXAMPLES = (
    (
        "Which laptop model has screen size 14 in and weight 1.3 kg?",
        "Would you say",
        "Would you say which laptop model has a screen size of 14 in and a weight of 1.3 kg?",
    ),
    ("cancel my order 5521", "I have to", "I have to cancel my order 5521."),
    (
        "How much is a ticket to Lyon on 3 May?",
        "Look up",
        "Look up the price of a ticket to Lyon on 3 May.",
    ),
)
_KEEP = "Keep its meaning, its language, and every name and number. Do not answer it."
_BULLET = re.compile(r"^\s*(?:\d{1,3}[.)]\s+|[-*\u2022]\s+)")
# A capitalised word before a full stop may be a title or an initial, as in "Dr. Lee".
_SENTENCE_END = re.compile(r"(?:[?!]|(?<![\w.])(?:[a-z]{2,}|\d[\d.,]*)\.)\s+(?=[A-Z])")


def request_in(question: str) -> tuple[str, str, str]:
    """The sentence that asks, with the text before and after it.

    Given several sentences, a small model drops the facts. So it is given this one alone.
    """
    starts = [0, *(end.end() for end in _SENTENCE_END.finditer(question))]
    sentences = [question[start:end].rstrip() for start, end in pairwise([*starts, len(question)])]
    asking = [index for index, sentence in enumerate(sentences) if sentence.endswith("?")]
    if len(asking) != 1:
        return "", question, ""
    start, request = starts[asking[0]], sentences[asking[0]]
    return question[:start], request, question[start + len(request) :]


def single_prompt(question: str, index: int) -> Prompt:
    """Asks for one variant. Each index asks for another."""
    messages = [Message("system", f"Reword the user's message so that it starts as told. {_KEEP}")]
    for example, opening, variant in _EXAMPLES:
        messages += [_ask(example, opening), Message("assistant", variant)]
    messages.append(_ask(question, _OPENINGS[index % len(_OPENINGS)]))
    request = ChatRequest(tuple(messages), stop=("\n",))
    temperature = 0.3 if index < len(_OPENINGS) else 0.8
    return Prompt(request, temperature=temperature, max_tokens=_room(question), seed=index)


def list_prompt(question: str, count: int) -> Prompt:
    """Asks for them all at once, which a capable model does better and for fewer tokens."""
    task = (
        f"Paraphrase the user's message in {count} different ways, varying the words and the "
        f"sentence structure. {_KEEP} Write one paraphrase on each line, and nothing else."
    )
    request = ChatRequest((Message("system", task), Message("user", f"Message: {question}")))
    return Prompt(request, temperature=0.7, max_tokens=count * _room(question))


def candidates_in(completion: Completion) -> list[str]:
    lines = [_BULLET.sub("", line).strip() for line in visible_text(completion.text).splitlines()]
    whole = lines[:-1] if completion.cut else lines
    return [_unquoted(line) for line in whole if line]


def _ask(question: str, opening: str) -> Message:
    return Message("user", f'Message: {question}\nReword it, starting with "{opening}".')


def _room(question: str) -> int:
    return text_tokens(question) * 3 // 2 + 16


def _unquoted(line: str) -> str:
    return line[1:-1] if line[0] == line[-1] == '"' and line.count('"') == 2 else line
