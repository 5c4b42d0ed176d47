"""Where input comes from, and how long a trace may take to arrive."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from sidecar.config.section import Duration, Period, Section


class TopicSettings(Section):
    spans: str = "otlp_spans"
    """OTLP traces, and records."""
    logs: str = "otlp_logs"
    """OTLP logs, and records."""
    feedback: str = "sidecar_feedback"
    """Labels, as for `POST /v1/feedback`."""
    flagged: str = "sidecar_flagged"
    """Output: one message for each flagged answer."""


class IngestSettings(Section):
    idle_timeout: Duration = timedelta(seconds=10)
    """A trace whose root span has not come is scored after this long without a new span."""
    revision_window: Duration = timedelta(minutes=15)
    """How long after its last span a trace is kept, so that late spans can revise its answers."""
    session_timeout: Annotated[
        Duration, Field(ge=timedelta(seconds=1), le=timedelta(minutes=4))
    ] = timedelta(seconds=15)
    """How long Kafka waits for a consumer that has died before others get its partitions."""
    max_body_bytes: int = Field(64 * 2**20, gt=0)
    """The largest request body, Kafka message or Kafka batch, also once decompressed."""
    max_body_values: int = Field(4_000_000, gt=0)
    """The most values in a body or message, counted by their brackets, commas and tags."""
    max_bytes_in_flight: int = Field(64 * 2**20, gt=0)
    """Half is for bodies and half for parsing them; one more of any size fits. Others wait."""
    max_trace_parts: int = Field(10_000, gt=0)
    """The most spans and log records kept for one trace."""
    max_trace_bytes: int = Field(16 * 2**20, gt=0)
    """The most bytes kept for one trace. A message that its spans repeat counts once."""
    max_pending_traces: int = Field(500_000, gt=0)
    """With more traces than this in staging, the oldest are closed early."""


class FeedbackSettings(Section):
    evaluation_names: tuple[str, ...] = ()
    """The evaluations and Langfuse scores that mean "the answer was right". Others are signals."""
    pending_for: Period = timedelta(days=7)
    """How long a label or a signal waits for its answer."""
    max_pending: int = Field(100_000, gt=0)
    """The most labels that may wait for their answers."""
