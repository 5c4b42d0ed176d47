"""A model on a server as a `Model`."""

import asyncio
import ssl
import threading
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from typing import TypeVar

import httpx
import openai
from msgspec.structs import replace

from sidecar.config.resample import ModelSettings
from sidecar.domain.errors import UnavailableError
from sidecar.domain.ids import digest
from sidecar.providers.meter import Meter, prompt_tokens, text_tokens
from sidecar.providers.model import ClosedQuestion, Completion, Prompt, Reply, ReplyProbabilities
from sidecar.providers.server.cache_detection import CacheDetector, SeenResponse
from sidecar.providers.server.chat_completions import Body, probabilities_along, request_body
from sidecar.providers.server.exchange import RequestBatch, RequestCost, Server
from sidecar.providers.server.failures import ErrorClassifier, RequestError

_CACHED = "a cache replays one response id for different draws; bypass it for the sidecar"
_NO_TEMPERATURE = "the server refuses `temperature`, so its default was used"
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
        self._key = key
        self._server = Server(
            settings, model, meter or Meter(), ErrorClassifier(settings.base_url, key)
        )
        self._stop = stop or threading.Event()
        self._cache = CacheDetector()
        self._gives_top_logprobs = True

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        self._cache.start_batch()
        return self._run(self._generate, prompts)

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        return self._run(self._weigh, questions)

    def _run(
        self, handle: Callable[[RequestBatch, Order], Awaitable[Result]], orders: Sequence[Order]
    ) -> list[Result]:
        async def run_all() -> list[Result]:
            async with self._client() as client:
                exchange = RequestBatch(self._server, client)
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

    def _client(self) -> openai.AsyncOpenAI:
        return openai.AsyncOpenAI(
            base_url=self._server.settings.base_url,
            # Given none, the client would send OPENAI_API_KEY to whatever server this is.
            api_key=self._key or "none",
            max_retries=0,
            timeout=None,
            http_client=openai.DefaultAsyncHttpxClient(verify=_tls(), follow_redirects=False),
        )

    async def _generate(self, exchange: RequestBatch, prompt: Prompt) -> Reply:
        cost = RequestCost(prompt_tokens(prompt.request))
        drawn: list[SeenResponse] = []
        completions: list[Completion] = []
        problem = None
        while len(completions) < prompt.n and not problem:
            bodies = self._bodies(prompt, prompt.n - len(completions), len(drawn))
            asked = await asyncio.gather(*(self._draw(exchange, body, cost) for body in bodies))
            problem = next((each for each in asked if isinstance(each, str)), None)
            drawn += [each for each in asked if not isinstance(each, str)]
            fresh = [each.response for each in drawn if not self._cache.is_replay(each)]
            completions = [completion for each in fresh for completion in each.completions()]
            # One repeat can be chance: some servers draw their ids from a small range.
            if len(drawn) - len(fresh) > max(len(fresh), 1):
                return Reply((), cost.spent, _CACHED)
        note = _NO_TEMPERATURE if "temperature" in self._server.fields.refused else None
        return Reply(tuple(completions[: prompt.n]), cost.spent, problem, note)

    def _bodies(self, prompt: Prompt, choices: int, sent: int) -> list[Body]:
        body = request_body(prompt.request)
        body |= {"temperature": prompt.temperature, "max_tokens": prompt.max_tokens}
        if prompt.logprobs or prompt.temperature > 0:
            body["logprobs"] = True
        if prompt.temperature == 0:
            return [body] * choices
        # Left out, top_p is filled from the model's defaults, which trim the distribution.
        body["top_p"] = 1.0
        size = self._server.fields.most_choices or choices
        return [
            body | {"n": min(size, choices - start), "seed": _seed(prompt.seed, sent + index)}
            for index, start in enumerate(range(0, choices, size))
        ]

    async def _draw(
        self, exchange: RequestBatch, body: Body, cost: RequestCost
    ) -> SeenResponse | str:
        try:
            response = await exchange.ask(body, cost)
        except RequestError as error:
            return str(error)
        return self._cache.see(body, response)

    async def _weigh(self, exchange: RequestBatch, question: ClosedQuestion) -> ReplyProbabilities:
        refused = self._server.fields.refused & {"logprobs", "top_logprobs"}
        if question.calls or refused or not self._gives_top_logprobs:
            return ReplyProbabilities(
                problem="the server does not show the probabilities of these replies"
            )
        cost = RequestCost(prompt_tokens(question.request))
        # Servers report logprobs from before or after the temperature. At 1 they are the same.
        body = request_body(question.request) | {
            "temperature": 1.0,
            "top_p": 1.0,
            "logprobs": True,
            "top_logprobs": _TOP_LOGPROBS,
            "max_tokens": 2 * max(map(text_tokens, question.options)) + 4,
        }
        try:
            choice = (await exchange.ask(body, cost)).choices[0]
        except RequestError as error:
            return ReplyProbabilities(tokens_spent=cost.spent, problem=str(error))
        if choice.text and not any(position.top_logprobs for position in choice.positions):
            self._gives_top_logprobs = False
        return replace(probabilities_along(choice, question.options), tokens_spent=cost.spent)


def _seed(seed: int, index: int) -> int:
    return int(digest(str(seed), index)[:7], 16)


async def _cancel_the_rest() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)


@cache
def _tls() -> ssl.SSLContext:
    """Loading the certificates takes longer than many a request."""
    return httpx.create_ssl_context()
