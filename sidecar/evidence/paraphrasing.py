"""Makes the variants of questions that vote in the ensemble."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Protocol

from sidecar.config.resample import ResampleSettings
from sidecar.domain.chat import ChatRequest, Message
from sidecar.domain.ids import digest
from sidecar.parsing.json_values import clean_text
from sidecar.providers.entailment import JudgeError, Sameness, tokens_spent
from sidecar.providers.meter import text_tokens
from sidecar.providers.model import Completion, EntailmentModel, Model, Prompt, Reply, generate_all
from sidecar.uncertainty import visible_text
from sidecar.uncertainty.paraphrases import (
    QuestionTemplate,
    distinct,
    keeps_the_facts,
    keeps_the_words,
    question_key,
)

MAX_QUESTION = 1000

# Raise it when the prompts or the checks change, so that cached variants are made anew.
_RECIPE = 2
_ROUNDS = 3
_SURPLUS = 1.2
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


class VariantCache(Protocol):
    def load(self, keys: Collection[str]) -> dict[str, tuple[str, ...]]: ...

    def save(self, variants: Mapping[str, Sequence[str]]) -> None: ...


class MemoryCache:
    """For runs without a database."""

    def __init__(self) -> None:
        self._variants: dict[str, tuple[str, ...]] = {}

    def load(self, keys: Collection[str]) -> dict[str, tuple[str, ...]]:
        return {key: self._variants[key] for key in keys if key in self._variants}

    def save(self, variants: Mapping[str, Sequence[str]]) -> None:
        self._variants |= {key: tuple(each) for key, each in variants.items()}


@dataclass
class Rewording:
    """One question to reword, and then the result."""

    question: str
    writer: Model
    writes_lists: bool
    judge: EntailmentModel | None
    variants: list[str] = field(default_factory=list)
    tokens: int = 0
    problem: str | None = None  # What stopped the writer or the judge.
    candidates: list[str] = field(default_factory=list)
    singles_asked: int = 0


class Paraphraser:
    def __init__(self, settings: ResampleSettings, cache: VariantCache) -> None:
        self._count = settings.paraphrases
        self._cache = cache

    def reword(self, orders: Sequence[Rewording]) -> None:
        """Fill in each order. Of those with one shape, only the first is paid for."""
        keys = [self._key(order) for order in orders]
        templates = self._cache.load(set(keys))
        makers: dict[str, Rewording] = {}
        for key, order in zip(keys, orders, strict=True):
            if key not in templates:
                makers.setdefault(key, order)
        self._write(list(makers.values()))
        made = {key: _templates(order) for key, order in makers.items()}
        self._cache.save({key: each for key, each in made.items() if not makers[key].problem})
        templates |= made
        for key, order in zip(keys, orders, strict=True):
            order.variants = [
                QuestionTemplate(order.question).fill(each) for each in templates[key]
            ]
            order.problem = makers[key].problem if key in makers else None

    def _key(self, order: Rewording) -> str:
        judge = order.judge.name if order.judge else None
        made_by = digest(_RECIPE, order.writer.name, judge, self._count)
        return f"{question_key(order.question)}:{made_by}"

    def _write(self, orders: Sequence[Rewording]) -> None:
        for attempt in range(_ROUNDS):
            short = [
                each for each in orders if len(each.variants) < self._count and not each.problem
            ]
            plans = [(order, self._prompts(order, attempt)) for order in short]
            replies = iter(generate_all([(o.writer, p) for o, prompts in plans for p in prompts]))
            for order, prompts in plans:
                self._accept(order, [next(replies) for _ in prompts])

    def _prompts(self, order: Rewording, attempt: int) -> list[Prompt]:
        wanted = math.ceil((self._count - len(order.variants)) * _SURPLUS)
        if order.writes_lists and attempt == 0:
            return [list_prompt(order.question, wanted)]
        first = order.singles_asked
        order.singles_asked += wanted
        _, request, _ = request_in(order.question)
        return [single_prompt(request, index) for index in range(first, first + wanted)]

    def _accept(self, order: Rewording, replies: list[Reply]) -> None:
        order.tokens += sum(reply.tokens_spent for reply in replies)
        order.problem = next((reply.problem for reply in replies if reply.problem), None)
        before, _, after = request_in(order.question) if order.singles_asked else ("", "", "")
        written = [
            before + clean_text(candidate) + after
            for reply in replies
            for completion in reply.completions
            for candidate in candidates_in(completion)
        ]
        new = distinct(order.question, order.candidates + written)[len(order.candidates) :]
        order.candidates += new
        shape = QuestionTemplate(order.question)
        sound = [
            each for each in new if keeps_the_facts(order.question, each) and shape.empty(each)
        ]
        spent = tokens_spent(order.judge)
        try:
            while sound and (room := self._count - len(order.variants)):
                order.variants += _same_in_meaning(order.judge, order.question, sound[:room])
                del sound[:room]
        except JudgeError as error:
            order.problem = str(error)
            order.variants += _same_in_meaning(None, order.question, sound)[:room]
        order.tokens += tokens_spent(order.judge) - spent


def _same_in_meaning(
    judge: EntailmentModel | None, question: str, variants: list[str]
) -> list[str]:
    if judge is None:
        return [variant for variant in variants if keeps_the_words(question, variant)]
    verdicts = Sameness(judge, None)([(variant, question) for variant in variants])
    return [variant for variant, same in zip(variants, verdicts, strict=True) if same]


def _templates(order: Rewording) -> tuple[str, ...]:
    return tuple(filter(None, map(QuestionTemplate(order.question).empty, order.variants)))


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
