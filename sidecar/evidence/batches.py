"""Gives each model all of its work in one call, so that it can batch across jobs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from sidecar.providers.model import ClosedQuestion, Model, Prompt, Reply, ReplyProbabilities

Order = TypeVar("Order")
Result = TypeVar("Result")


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
