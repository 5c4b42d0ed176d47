"""What resampling needs from a model, whether it runs here or on a server."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Token, ToolCall
from sidecar.uncertainty.thinking import has_thoughts

Order = TypeVar("Order")
Result = TypeVar("Result")


class Prompt(Struct, frozen=True):
    """`n` replies to a request. Temperature 0 is greedy. The request's own sampling is ignored."""

    request: ChatRequest
    n: int = 1
    temperature: float = 1.0
    max_tokens: int = 256
    seed: int = 0
    logprobs: bool = False  # Ask a server for them even when greedy. Samples always do.


class Completion(Struct, frozen=True):
    text: str  # Without the markup of its tool calls.
    tool_calls: tuple[ToolCall, ...] = ()
    tokens: tuple[Token, ...] | None = None
    cut: bool = False  # It reached `max_tokens`.
    reasoned: bool = False  # Thoughts that `text` does not show took some of that limit.
    filtered: bool = False  # The server's content filter ended it.
    refused: bool = False  # The API marks it as a refusal.
    broken: bool = False  # It ended for any other unusual reason, such as a malformed call.


class Reply(Struct, frozen=True):
    """`problem` says why there are fewer completions than were asked for."""

    completions: tuple[Completion, ...] = ()
    tokens_spent: int = 0
    problem: str | None = None
    note: str | None = None  # A caveat about the completions that did come.


class ClosedQuestion(Struct, frozen=True):
    """A request whose reply is expected to be one of a few texts.

    With `calls`, the options are tool names, and a reply gives one by opening with a call to it.
    """

    request: ChatRequest
    options: tuple[str, ...]
    calls: bool = False


class ReplyProbabilities(Struct, frozen=True):
    """The probability that the whole reply is each option. The rest of the mass is elsewhere."""

    probabilities: dict[str, float] = {}
    tokens_spent: int = 0
    problem: str | None = None
    lengths: dict[str, int] = {}  # Tokens in each option, counted as in a `Completion`.


class Model(Protocol):
    """Both calls block, and give one result for each input, in order.

    A failure that would recur is that result's `problem`. One that may pass, such as a server
    that is down, raises `UnavailableError`.
    """

    name: str

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]: ...

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]: ...


class EntailmentPair(Struct, frozen=True):
    """Does `premise` entail `hypothesis`? Both answer `question`, when there is one."""

    premise: str
    hypothesis: str
    question: str | None = None


class EntailmentModel(Protocol):
    name: str

    def entails(self, claims: Sequence[EntailmentPair]) -> list[bool]: ...


def is_cut_by_thoughts(completion: Completion) -> bool:
    """Thoughts vary in length, so such a reply ends at a place that says nothing of its meaning."""
    speechless = not (completion.text or completion.tool_calls)
    return completion.cut and (completion.reasoned or speechless or has_thoughts(completion.text))


def generate_all(orders: Sequence[tuple[Model, Prompt]]) -> list[Reply]:
    return _by_model(orders, lambda model, prompts: model.generate(prompts))


def weigh_all(orders: Sequence[tuple[Model, ClosedQuestion]]) -> list[ReplyProbabilities]:
    return _by_model(orders, lambda model, questions: model.weigh(questions))


def _by_model(
    orders: Sequence[tuple[Model, Order]], call: Callable[[Model, list[Order]], list[Result]]
) -> list[Result]:
    places: dict[Model, list[int]] = defaultdict(list)
    for place, (model, _) in enumerate(orders):
        places[model].append(place)
    results: dict[int, Result] = {}
    for model, own in places.items():
        results.update(zip(own, call(model, [orders[place][1] for place in own]), strict=True))
    return [results[place] for place in range(len(orders))]
