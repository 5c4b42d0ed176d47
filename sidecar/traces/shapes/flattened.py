"""Messages spread over numbered attributes, which the attribute count limit breaks."""

from typing import Any

from sidecar.domain.parsed_span import Flaw
from sidecar.traces.otlp.items import Span


def flaw_of(span: Span, roles: dict[int, Any], inputs: str, outputs: str) -> Flaw | None:
    """Which end of the prompt is lost. Some SDKs evict the oldest attributes, others the newest."""
    if not span.dropped:
        return None
    if roles and (min(roles) > 0 or roles[min(roles)] is None):
        return "start_dropped"
    keys = [key for key in span.attributes if key.startswith((inputs, outputs))]
    # The reply is written after the prompt, so its presence there shows that the prompt is whole.
    return None if roles and keys[-1].startswith(outputs) else "end_dropped"
