"""What a module in `conventions/` declares."""

from collections.abc import Callable, Collection

from msgspec import Struct

from sidecar.domain.parsed_span import SpanFacts
from sidecar.traces.otlp.items import Log, Span

SDK_LOGPROBS = (
    "pass logprobs=True to the model, then call sidecar.sdk.record_logprobs(response) in any span "
    "of the turn"
)
ADD_CLIENT = (
    "instrument the model's client too, for example with openinference-instrumentation-openai"
)


class Library(Struct, frozen=True, kw_only=True):
    """How to make one library record what is missing. Each fix is an imperative phrase."""

    name: str
    scopes: tuple[str, ...]  # Prefixes of its instrumentation scope.
    content: str
    logprobs: str = SDK_LOGPROBS
    definitions: str = "set gen_ai.tool.definitions on the model call's span"
    calls: str | None = None  # Set for a library that may trace an agent and not its model calls.
    finishing_tools: tuple[str, ...] = ()  # Its agents reply by calling one of these.


class Convention(Struct, frozen=True, kw_only=True):
    prefixes: tuple[str, ...]  # A span with no attribute or event under these is never read.
    read_span: Callable[[Span], SpanFacts | None] | None = None
    # Spares `read_span` the spans with none of these keys, no event and no dropped attribute.
    marks: Collection[str] | None = None
    read_log: Callable[[Log], SpanFacts | None] | None = None
    amend: Callable[[Span, SpanFacts], SpanFacts] | None = None  # Corrects what the others read.
    libraries: tuple[Library, ...] = ()
    # Several conventions may read one span. Lower ranks win, and higher ones fill their gaps.
    rank: int = 0
