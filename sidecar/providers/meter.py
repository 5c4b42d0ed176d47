"""Pays for model calls: tokens are taken before a call, and settled when its cost is known."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from sidecar.domain.chat import ChatRequest
from sidecar.providers.model import ClosedQuestion, Model, Prompt, Reply, ReplyProbabilities

OVER_BUDGET = "the token budget is spent (an operator can raise [resample] tokens_per_hour)"

# English runs at about four bytes a token. Three leaves room for JSON and other scripts.
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 40

Order = TypeVar("Order")
Result = TypeVar("Result", Reply, ReplyProbabilities)


class Meter:
    """This one sets no limits. Its methods may be called from several threads."""

    def take(self, tokens: int) -> bool:
        """Set tokens aside for a call, if they can be had."""
        return True

    def settle(self, model: str, taken: int, spent: int) -> None:
        """Return what was set aside, less what the call cost."""

    def admit_request(self) -> float:
        """Count one request to a server and give 0; or give the seconds until it may be asked."""
        return 0.0


def text_tokens(text: str) -> int:
    """A generous estimate, made without a tokenizer."""
    return len(text.encode()) // _BYTES_PER_TOKEN + 1


def prompt_tokens(request: ChatRequest) -> int:
    size = len(msgspec.json.encode((request.messages, request.tools)))
    return size // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS


class MeteredModel:
    """Charges a model that runs here. A server's backend pays for each request itself."""

    def __init__(self, model: Model, meter: Meter) -> None:
        self.name = model.name
        self._model = model
        self._meter = meter

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        costs = [prompt_tokens(p.request) + p.n * p.max_tokens for p in prompts]
        return self._charge(self._model.generate, prompts, costs, Reply(problem=OVER_BUDGET))

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        costs = [prompt_tokens(q.request) + sum(map(text_tokens, q.options)) for q in questions]
        return self._charge(
            self._model.weigh, questions, costs, ReplyProbabilities(problem=OVER_BUDGET)
        )

    def _charge(
        self,
        call: Callable[[list[Order]], list[Result]],
        orders: Sequence[Order],
        costs: Sequence[int],
        refusal: Result,
    ) -> list[Result]:
        paid = [index for index, cost in enumerate(costs) if self._meter.take(cost)]
        taken = spent = sum(costs[index] for index in paid)
        try:
            results = dict(zip(paid, call([orders[index] for index in paid]), strict=True))
            spent = sum(result.tokens_spent for result in results.values())
        finally:
            self._meter.settle(self.name, taken, spent)
        return [results.get(index, refusal) for index in range(len(orders))]
