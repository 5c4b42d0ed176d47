"""Sends requests to one model: a few at a time, within the budget, adapting and backing off."""

import asyncio
import random
import time
from dataclasses import dataclass, field

import openai

from sidecar.config.resample import ModelSettings
from sidecar.domain.errors import InvalidInputError, UnavailableError
from sidecar.providers.meter import OVER_BUDGET, Meter, text_tokens
from sidecar.providers.server.accepted_fields import AcceptedFields
from sidecar.providers.server.chat_completions import Body, Response, read_response
from sidecar.providers.server.failures import (
    AccessError,
    ErrorClassifier,
    RequestError,
    RetryableError,
    error_text,
)

_FIRST_BACKOFF = 0.5
_LONGEST_WAIT = 60.0
_FAILURES_IN_A_ROW = 3
# By name, since releases of the client differ in which HTTP library they use.
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "ProxyError", "LocalProtocolError")
_GATEWAY_TIMEOUTS = (504, 524)  # The model behind the gateway went on working.


@dataclass
class Server:
    """What lasts from one exchange to the next."""

    settings: ModelSettings
    model: str
    meter: Meter
    errors: ErrorClassifier
    fields: AcceptedFields = field(default_factory=AcceptedFields)
    quiet_until: float = 0.0  # It has asked for no requests before this monotonic time.


@dataclass
class RequestCost:
    """The cost of one prompt's requests, those that failed included."""

    prompt: int  # An estimate of the prompt's tokens.
    spent: int = 0


class RequestBatch:
    """One batch of requests. `ask` raises `RequestError`, or `UnavailableError` to end them all."""

    def __init__(self, server: Server, client: openai.AsyncOpenAI) -> None:
        self._server = server
        self._client = client
        self._slots = asyncio.Semaphore(server.settings.concurrency)
        self._probing = asyncio.Lock()
        self._locked_out: AccessError | None = None
        self._failures: list[str] = []  # Since the last success.
        self._answered = False

    async def ask(self, body: Body, cost: RequestCost) -> Response:
        # Until one request has worked they go singly, so that each refusal is met only once.
        async with self._probing:
            if not self._server.fields.proven:
                return await self._persist(body, cost)
        return await self._persist(body, cost)

    def conclude(self) -> None:
        if self._failures and not self._answered:
            raise UnavailableError(self._failures[-1])

    async def _persist(self, body: Body, cost: RequestCost) -> Response:
        async with self._slots:
            try:
                response = await self._retry(body, cost)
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

    async def _retry(self, body: Body, cost: RequestCost) -> Response:
        for attempt in range(self._server.settings.retries):
            try:
                return await self._adapt(body, cost)
            except RetryableError as error:
                if not error.repeat:
                    raise
                if error.wait is None:
                    await asyncio.sleep(_FIRST_BACKOFF * 2**attempt * random.uniform(0.5, 1))
        return await self._adapt(body, cost)

    async def _adapt(self, body: Body, cost: RequestCost) -> Response:
        fields = self._server.fields
        named: list[str] = []
        guessed: list[str] = []
        while True:
            await self._await_turn()
            sent = fields.adapt(body, named + guessed)
            try:
                response = await self._pay(sent, cost)
            except openai.APIStatusError as error:
                text = error_text(error.body)
                refusal = error.status_code in (400, 422)
                # llama.cpp answers some refusals with 500.
                if (refusal or error.status_code == 500) and (blamed := fields.blame(sent, text)):
                    named += blamed
                elif refusal and (suspect := fields.suspect(sent, text)):
                    guessed.append(suspect)
                else:
                    raise self._failure(error) from None
                continue
            # Of the guesses, only the last is known to have mattered.
            fields.learn(sent, response, named + guessed[-1:])
            trimmed = fields.stop_trimming(sent, response)
            if not (fields.make_room_to_think(sent, body, response) or trimmed):
                return response

    def _failure(self, error: openai.APIStatusError) -> RequestError | RetryableError:
        server = self._server
        text = error_text(error.body)
        failure = server.errors.failure(error.status_code, text, error.response.headers)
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

    async def _pay(self, sent: Body, cost: RequestCost) -> Response:
        server = self._server
        limit = sent.get("max_tokens") or sent["max_completion_tokens"]
        taken = cost.prompt + sent.get("n", 1) * limit
        if not await asyncio.to_thread(server.meter.take, taken):
            raise RequestError(OVER_BUDGET)
        # A request that was never answered may still have been worked on, and billed.
        spent = taken
        try:
            response = await self._send(sent)
            replies = sum(text_tokens(choice.written) for choice in response.choices)
            spent = response.tokens or cost.prompt + replies
            return response
        except openai.APIStatusError as error:
            spent = taken if error.status_code in _GATEWAY_TIMEOUTS else 0
            raise
        except openai.APIConnectionError as error:
            spent = 0 if type(error.__cause__).__name__ in _NEVER_SENT else taken
            cause = server.errors.quote(str(error.__cause__ or "") or str(error))
            raise RetryableError(f"cannot reach {server.errors.server}: {cause}") from None
        finally:
            cost.spent += spent
            server.meter.settle(server.model, taken, spent)

    async def _send(self, sent: Body) -> Response:
        server = self._server
        seconds = server.settings.timeout.total_seconds()
        body = server.fields.defaults | server.settings.extra_body | {"model": server.model} | sent
        try:
            # The client's own time-out is for each read, so a trickle would never meet it.
            async with asyncio.timeout(seconds):
                data = await self._client.post("/chat/completions", body=body, cast_to=bytes)
            return read_response(data)
        except TimeoutError:
            reason = f"{server.errors.server} timed out after {seconds:g} s"
            advice = "raise the backend's `timeout`, or lower its `concurrency`"
            raise RetryableError(f"{reason}; {advice}", repeat=False) from None
        except InvalidInputError as error:
            cause = server.errors.quote(str(error))
            reason = f"{server.errors.server} sent no chat completion ({cause}); check `base_url`"
            raise RequestError(reason) from None
