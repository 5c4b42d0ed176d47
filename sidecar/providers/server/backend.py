"""A model on a server as a `Model`."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from sidecar.config.resample import ModelSettings
from sidecar.domain.chat import ChatRequest
from sidecar.domain.errors import UnavailableError
from sidecar.domain.ids import digest
from sidecar.providers.meter import Meter, prompt_tokens, text_tokens
from sidecar.providers.model import ClosedQuestion, Completion, Prompt, Reply, ReplyProbabilities
from sidecar.providers.server.api import ApiRequest
from sidecar.providers.server.cache_detection import CacheDetector, SeenResponse
from sidecar.providers.server.exchange import RequestBatch, RequestCost, Server
from sidecar.providers.server.failures import ErrorClassifier, RequestError
from sidecar.providers.server.prompt_caching import shared_starts
from sidecar.providers.server.registry import open_api
from sidecar.providers.server.top_logprobs import probabilities_along

_CACHED = "a cache replays one response id for different draws; bypass it for the sidecar"
_NO_TEMPERATURE = "the server refuses `temperature`, so its default was used"
_NO_EFFORT = "the server refuses the app's reasoning effort, so its default was used"
_NO_SCHEMA = "the app may have set a JSON schema that was not recorded, so keys were free to vary"
_TOP_LOGPROBS = 20
_STOP_CHECK_SECONDS = 0.1

Order = TypeVar("Order")
Result = TypeVar("Result")


class ServerModel:
    def __init__(
        self,
        settings: ModelSettings,
        model: str,
        key: str | None = None,
        meter: Meter | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        self.name = model
        api = open_api(settings, model, key)
        errors = ErrorClassifier(api.url, key, api.credentials)
        self._server = Server(settings, model, api, meter or Meter(), errors)
        self._stop = stop or threading.Event()
        self._cache = CacheDetector()
        self._gives_top_logprobs = True

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        self._cache.start_batch()
        return self._run(self._generate, list(zip(prompts, shared_starts(prompts), strict=True)))

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        return self._run(self._weigh, questions)

    def _run(
        self, handle: Callable[[RequestBatch, Order], Awaitable[Result]], orders: Sequence[Order]
    ) -> list[Result]:
        async def run_all() -> list[Result]:
            async with self._server.api.connect() as send:
                exchange = RequestBatch(self._server, send)
                work = asyncio.gather(*(handle(exchange, order) for order in orders))
                try:
                    results = await self._unless_stopped(work)
                finally:
                    await _cancel_the_rest()
            exchange.conclude()
            return results

        return asyncio.run(run_all()) if orders else []

    async def _unless_stopped(self, work: "asyncio.Future[list[Result]]") -> list[Result]:
        while not work.done():
            if self._stop.is_set():
                work.cancel()
                await asyncio.gather(work, return_exceptions=True)
                raise UnavailableError("the worker is stopping")
            await asyncio.wait([work], timeout=_STOP_CHECK_SECONDS)
        return work.result()

    async def _generate(self, exchange: RequestBatch, order: tuple[Prompt, int | None]) -> Reply:
        prompt, cached = order
        request = replace(
            _request(prompt.request, prompt.max_tokens, prompt.temperature),
            logprobs=prompt.logprobs or prompt.temperature > 0,
            cached=cached,
        )
        cost = RequestCost(prompt_tokens(prompt.request))
        drawn: list[SeenResponse] = []
        completions: list[Completion] = []
        problem = None
        while len(completions) < prompt.n and not problem:
            draws = self._split(request, prompt.n - len(completions), prompt.seed, len(drawn))
            asked = await asyncio.gather(*(self._draw(exchange, draw, cost) for draw in draws))
            problem = next((each for each in asked if isinstance(each, str)), None)
            drawn += [each for each in asked if not isinstance(each, str)]
            fresh = [each.response for each in drawn if not self._cache.is_replay(each)]
            completions = [completion for each in fresh for completion in each.completions]
            # One repeat can be chance: some servers draw their ids from a small range.
            if len(drawn) - len(fresh) > max(len(fresh), 1):
                return Reply((), cost.spent, _CACHED)
        kept = tuple(_stopped(completion, request.stop) for completion in completions[: prompt.n])
        return Reply(kept, cost.spent, problem, self._note(request))

    def _split(self, request: ApiRequest, choices: int, seed: int, sent: int) -> list[ApiRequest]:
        if request.temperature == 0:
            return [request] * choices
        size = self._server.fields(request).most_choices or choices
        return [
            replace(request, n=min(size, choices - start), seed=_seed(seed, sent + index))
            for index, start in enumerate(range(0, choices, size))
        ]

    async def _draw(
        self, exchange: RequestBatch, request: ApiRequest, cost: RequestCost
    ) -> SeenResponse | str:
        try:
            response = await exchange.ask(request, cost)
        except RequestError as error:
            return str(error)
        return self._cache.see(request, response)

    def _note(self, request: ApiRequest) -> str | None:
        refused = self._server.fields(request).refused
        is_default = request.temperature == self._server.api.default_temperature
        caveats = {
            _NO_TEMPERATURE: "temperature" in refused and not is_default,
            _NO_EFFORT: "effort" in refused,
            _NO_SCHEMA: request.chat.schema_unknown,
        }
        return "; ".join(caveat for caveat, holds in caveats.items() if holds) or None

    async def _weigh(self, exchange: RequestBatch, question: ClosedQuestion) -> ReplyProbabilities:
        limit = 2 * max(map(text_tokens, question.options), default=0) + 4
        # Servers report logprobs from before or after the temperature. At 1 they are the same.
        request = replace(
            _request(question.request, limit, 1.0), logprobs=True, top_logprobs=_TOP_LOGPROBS
        )
        refused = self._server.fields(request).refused & {"logprobs", "top_logprobs"}
        if question.calls or refused or not self._gives_top_logprobs:
            return ReplyProbabilities(
                problem="the server does not show the probabilities of these replies"
            )
        cost = RequestCost(prompt_tokens(question.request))
        try:
            response = await exchange.ask(request, cost)
        except RequestError as error:
            return ReplyProbabilities(tokens_spent=cost.spent, problem=str(error))
        has_rivals = any(position.top_logprobs for position in response.positions)
        if response.completions[0].text and not has_rivals:
            self._gives_top_logprobs = False
        return replace(probabilities_along(response, question.options), tokens_spent=cost.spent)


def _request(chat: ChatRequest, max_tokens: int, temperature: float) -> ApiRequest:
    return ApiRequest(
        _with_usable_tools(chat),
        max_tokens,
        temperature=temperature,
        # Left out, top_p is filled from the model's defaults, which trim the distribution.
        top_p=1.0 if temperature else None,
        stop=chat.stop,
        effort=chat.reasoning_effort,
        strict=any(tool.strict for tool in chat.tools),
    )


def _with_usable_tools(chat: ChatRequest) -> ChatRequest:
    """Every API can force one tool, few can allow several, and none takes a choice of no tools."""
    allowed = tuple(tool for tool in chat.tools if tool.name in chat.allowed_tools)
    if not allowed:
        return replace(chat, tool_choice=chat.tool_choice if chat.tools else None, allowed_tools=())
    return chat if chat.forced_tool else replace(chat, tools=allowed, allowed_tools=())


def _stopped(completion: Completion, stops: Sequence[str]) -> Completion:
    """The reply as it would have ended, where the server took no stop sequences."""
    ends = [end for stop in stops if (end := completion.text.find(stop)) >= 0]
    if not ends:
        return completion
    return replace(completion, text=completion.text[: min(ends)].strip(), tool_calls=(), cut=False)


def _seed(seed: int, index: int) -> int:
    return int(digest(str(seed), index)[:7], 16)


async def _cancel_the_rest() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
