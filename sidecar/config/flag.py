"""When an answer is flagged."""

from pydantic import Field

from sidecar.config.section import Section


class FlagSettings(Section):
    audit_rate: float = Field(0.05, ge=0, le=1)
    """The share of answers drawn for review whatever their scores."""
