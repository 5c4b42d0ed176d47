"""One module for each tracing convention. Any module here that has a `CONVENTION` is used."""

import importlib
import pkgutil
from functools import lru_cache

from sidecar.traces.convention import Convention, Library

CONVENTIONS: list[Convention] = sorted(
    (
        importlib.import_module(f"{__name__}.{module.name}").CONVENTION
        for module in pkgutil.iter_modules(__path__)
    ),
    key=lambda convention: convention.rank,
)
PREFIXES = tuple(dict.fromkeys(prefix for each in CONVENTIONS for prefix in each.prefixes))
LIBRARIES = tuple(library for each in CONVENTIONS for library in each.libraries)

_OTHER = Library(
    name="this instrumentation",
    scopes=(),
    content="set gen_ai.input.messages and gen_ai.output.messages on the model call's span "
    "(OpenTelemetry's instrumentors: OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY)",
)


def library_name(scope: str | None) -> str:
    """A known library's name, or else its instrumentation scope."""
    library = library_of(scope)
    return library.name if library.scopes else scope or "an unnamed tracer"


@lru_cache(maxsize=256)
def library_of(scope: str | None) -> Library:
    """The library with the longest prefix of an instrumentation scope's name."""
    matches = {
        len(prefix): library
        for library in LIBRARIES
        for prefix in library.scopes
        if f"{scope}.".startswith(prefix)
    }
    return matches[max(matches)] if matches else _OTHER
