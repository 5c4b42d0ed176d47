"""What the runner asks of a provider's API, in terms that are the same for all of them."""

import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from functools import cache
from typing import Any, Protocol, TypeVar

import httpx
import msgspec
from msgspec import Struct

from sidecar.domain.chat import ChatRequest, Token, ToolDefinition
from sidecar.domain.errors import InvalidInputError
from sidecar.parsing.json_values import parse_json
from sidecar.providers.model import Completion

Body = dict[str, Any]
Shape = TypeVar("Shape")

# Current models bill a token that is read from the prompt cache at about this share.
_CACHE_READ_PRICE = 0.1
# By name, since the clients differ in which HTTP library they use.
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "ProxyError", "LocalProtocolError")


class ApiRequest(Struct, frozen=True):
    """Of `chat`, the sampling settings are ignored. A field at its default is not sent."""

    chat: ChatRequest
    max_tokens: int
    n: int = 1
    seed: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    logprobs: bool = False
    top_logprobs: int | None = None
    stop: tuple[str, ...] = ()
    effort: str | None = None
    strict: bool = False  # Tools that were strict are sent as such.
    cached: int | None = None  # Other requests share the tools, and this many first messages.
    without: frozenset[str] = frozenset()  # Names in the API's `fields` that the model refuses.


class Alternative(Struct, frozen=True):
    token: str = ""
    logprob: float | None = None


class Position(Alternative, frozen=True):
    top_logprobs: list[Alternative] | None = None


class ApiResponse(Struct, frozen=True):
    completions: list[Completion]
    id: str = ""
    tokens: int = 0  # What counts against the budget; 0 when the server does not say.
    positions: list[Position] = []  # The logprobs of the first completion.
    redraw: bool = False  # It was drawn with server defaults that later requests switch off.


Send = Callable[[ApiRequest], Awaitable[ApiResponse]]


class ModelApi(Protocol):
    """Made from the backend's settings, the model's name and the key."""

    # The optional fields that it can send, each with a pattern for errors that refuse it. When an
    # error names several, the first is dropped, so the least missed come first.
    fields: Mapping[str, str]
    most_choices: int | None
    default_temperature: float | None  # Where it is the same for every model.
    url: str
    credentials: str  # What to check when they are refused.

    def connect(self) -> AbstractAsyncContextManager[Send]:
        """`Send` makes one request, and never retries or follows a redirect.

        It raises `StatusError`, `TransportError`, `RequestError` for what cannot be sent, or
        `InvalidInputError` for a reply that cannot be read.
        """


class StatusError(Exception):
    """The server answered with an error."""

    def __init__(self, status: int, body: object, headers: Mapping[str, str]) -> None:
        self.status, self.body, self.headers = status, body, headers


class TransportError(Exception):
    """No answer came. If the request was `sent`, it may have been worked on, and billed."""

    def __init__(self, cause: BaseException, sent: bool | None = None) -> None:
        super().__init__(str(cause) or type(cause).__name__)
        self.sent = type(cause).__name__ not in _NEVER_SENT if sent is None else sent


def read_as(data: bytes | str, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(parse_json(data), shape, strict=False)
    except msgspec.ValidationError as error:
        raise InvalidInputError(str(error)) from None


def present(**fields: Any) -> Body:
    """Those that have a value. Zero is one."""
    return {
        name: value
        for name, value in fields.items()
        if value is not None and value is not False and value not in ("", [], {})
    }


def charged(total: int, cache_reads: int | None) -> int:
    """The tokens that count against the budget, of a total that includes the cache's."""
    reads = min(max(cache_reads or 0, 0), total)
    return max(total - int(reads * (1 - _CACHE_READ_PRICE)), 0)


def tokens_of(positions: list[Position]) -> tuple[Token, ...] | None:
    return tuple(Token(position.logprob, position.token) for position in positions) or None


def parameters_of(tool: ToolDefinition) -> Body:
    return {"type": "object"} | (tool.parameters or {"properties": {}})


def schema_of(chat: ChatRequest) -> Body | None:
    """The JSON schema that the reply must follow."""
    wrapper = (chat.response_format or {}).get("json_schema")
    return wrapper.get("schema") if isinstance(wrapper, dict) else None


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the certificates takes longer than many a request."""
    return httpx.create_ssl_context()
