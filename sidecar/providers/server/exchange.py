"""Sends requests to one model: a few at a time, within the budget, adapting and backing off."""

import asyncio
import random
import time
from collections import defaultdict
from dataclasses import dataclass, field

from sidecar.config.resample import ModelSettings
from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.providers.meter import OVER_BUDGET, Meter, text_tokens
from sidecar.providers.model import is_cut_by_thoughts
from sidecar.providers.server.accepted_fields import AcceptedFields
from sidecar.providers.server.api import (
    ApiRequest,
    ApiResponse,
    ModelApi,
    Send,
    StatusError,
    TransportError,
)
from sidecar.providers.server.failures import (
    AccessError,
    ErrorClassifier,
    RequestError,
    RetryableError,
    error_text,
    is_about_the_prompt,
    lacks_room_to_think,
)
from sidecar.providers.server.prompt_caching import cache_key

_FIRST_BACKOFF = 0.5
_LONGEST_WAIT = 60.0
_FAILURES_IN_A_ROW = 3
_INVALID = (400, 422)
# OpenAI refuses logprobs with 403 and a route with 404. llama.cpp refuses some fields with 500.
_MAY_NAME_A_FIELD = (*_INVALID, 403, 404, 500)
_GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway went on working.


@dataclass
class Server:
    """What lasts from one exchange to the next."""

    settings: ModelSettings
    model: str
    api: ModelApi
    meter: Meter
    errors: ErrorClassifier
    quiet_until: float = 0.0  # It has asked for no requests before this monotonic time.
    _fields: dict[str | None, AcceptedFields] = field(default_factory=dict)

    def fields(self, request: ApiRequest) -> AcceptedFields:
        """What a model accepts depends on how hard it is told to reason."""
        return self._fields.setdefault(request.effort, AcceptedFields(self.api))


@dataclass
class RequestCost:
    """The cost of one prompt's requests, those that failed included."""

    prompt: int  # An estimate of the prompt's tokens.
    spent: int = 0


class RequestBatch:
    """One batch of requests. `ask` raises `RequestError`, or `UnavailableError` to end them all."""

    def __init__(self, server: Server, send: Send) -> None:
        self._server = server
        self._send_once = send
        self._caching: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._cached: set[str] = set()
        self._slots = asyncio.Semaphore(server.settings.concurrency)
        self._probing = asyncio.Lock()
        self._locked_out: AccessError | None = None
        self._failures: list[str] = []  # Since the last success.
        self._answered = False

    async def ask(self, request: ApiRequest, cost: RequestCost) -> ApiResponse:
        if request.cached is not None:
            # A cache holds a start only once it has been read, so one request goes ahead.
            key = cache_key(request.chat, request.cached)
            async with self._caching[key]:
                if key not in self._cached:
                    self._cached.add(key)
                    return await self._probe(request, cost)
        return await self._probe(request, cost)

    def conclude(self) -> None:
        if self._failures and not self._answered:
            raise UnavailableError(self._failures[-1])

    async def _probe(self, request: ApiRequest, cost: RequestCost) -> ApiResponse:
        # Until one request has worked they go singly, so that each refusal is met only once.
        async with self._probing:
            if not self._server.fields(request).proven:
                return await self._persist(request, cost)
        return await self._persist(request, cost)

    async def _persist(self, request: ApiRequest, cost: RequestCost) -> ApiResponse:
        async with self._slots:
            try:
                response = await self._retry(request, cost)
            except AccessError as error:
                self._locked_out = error
                raise
            except RetryableError as error:
                self._failures.append(str(error))
                if len(self._failures) >= _FAILURES_IN_A_ROW:
                    raise UnavailableError(str(error)) from None
                raise RequestError(str(error)) from None
        self._answered = True
        self._failures.clear()
        return response

    async def _retry(self, request: ApiRequest, cost: RequestCost) -> ApiResponse:
        for attempt in range(self._server.settings.retries):
            try:
                return await self._adapt(request, cost)
            except RetryableError as error:
                if not error.repeat:
                    raise
                if error.wait is None:
                    await asyncio.sleep(_FIRST_BACKOFF * 2**attempt * random.uniform(0.5, 1))
        return await self._adapt(request, cost)

    async def _adapt(self, request: ApiRequest, cost: RequestCost) -> ApiResponse:
        fields = self._server.fields(request)
        named: list[str] = []
        guessed: list[str] = []
        while True:
            await self._await_turn()
            sent = fields.adapt(request, named + guessed)
            try:
                response = await self._pay(sent, cost)
            except StatusError as error:
                text = error_text(error.body)
                failure = self._failure(error, text)
                may_help = error.status in _MAY_NAME_A_FIELD and not is_about_the_prompt(text)
                may_guess = may_help and error.status in _INVALID
                if lacks_room_to_think(text):
                    if not fields.make_room_to_think(sent, request):
                        raise failure from None
                elif may_help and (blamed := fields.blame(sent, text)):
                    named.append(blamed)
                elif may_guess and type(failure) is RequestError and (name := fields.suspect(sent)):
                    guessed.append(name)
                else:
                    raise failure from None
                continue
            # Of the guesses, only the last is known to have mattered.
            fields.learn(sent, response, named + guessed[-1:])
            thinks = any(map(is_cut_by_thoughts, response.completions))
            if not ((thinks and fields.make_room_to_think(sent, request)) or response.redraw):
                return response

    def _failure(self, error: StatusError, text: str) -> RequestError | RetryableError:
        server = self._server
        failure = server.errors.failure(error.status, text, error.headers)
        if isinstance(failure, RetryableError) and failure.wait:
            server.quiet_until = max(server.quiet_until, time.monotonic() + failure.wait)
        return failure

    async def _await_turn(self) -> None:
        server = self._server
        while not self._locked_out:
            wait = server.quiet_until - time.monotonic()
            if wait > _LONGEST_WAIT:
                reason = f"{server.errors.server} is rate limiting, and asks for {wait:.0f} s"
                raise RetryableError(f"{reason} without requests", repeat=False)
            if wait <= 0 and not (wait := await asyncio.to_thread(server.meter.admit_request)):
                return
            await asyncio.sleep(wait)
        raise AccessError(str(self._locked_out))

    async def _pay(self, sent: ApiRequest, cost: RequestCost) -> ApiResponse:
        server = self._server
        taken = cost.prompt + sent.n * sent.max_tokens
        if not await asyncio.to_thread(server.meter.take, taken):
            raise RequestError(OVER_BUDGET)
        # A request that was never answered may still have been worked on, and billed.
        spent = taken
        try:
            response = await self._send(sent)
            written = (f"{each.text}{each.tool_calls}" for each in response.completions)
            spent = response.tokens or cost.prompt + sum(map(text_tokens, written))
            return response
        except StatusError as error:
            ran = error.status in _GATEWAY_TIMEOUTS or lacks_room_to_think(error_text(error.body))
            spent = taken if ran else 0
            raise
        except TransportError as error:
            spent = taken if error.sent else 0
            cause = server.errors.quote(str(error))
            raise RetryableError(f"cannot reach {server.errors.server}: {cause}") from None
        except RequestError:
            spent = 0
            raise
        except InvalidInputError as error:
            cause = server.errors.quote(str(error))
            reason = f"{server.errors.server} sent no chat completion ({cause}); check `base_url`"
            raise RequestError(reason) from None
        finally:
            cost.spent += spent
            server.meter.settle(server.model, taken, spent)

    async def _send(self, sent: ApiRequest) -> ApiResponse:
        server = self._server
        seconds = server.settings.timeout.total_seconds()
        try:
            # A client's own time-out is for each read, so a trickle would never meet it.
            async with asyncio.timeout(seconds):
                return await self._send_once(sent)
        except TimeoutError:
            reason = f"{server.errors.server} timed out after {seconds:g} s"
            advice = "raise the backend's `timeout`, or lower its `concurrency`"
            raise RetryableError(f"{reason}; {advice}", repeat=False) from None
