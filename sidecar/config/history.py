"""How much of the past an answer is compared with."""

from pydantic import Field

from sidecar.config.section import Section


class HistorySettings(Section):
    max_runs_per_service: int = Field(100_000, ge=0)
    """The most past runs of one service among which similar requests are sought; 0 for none."""
    max_runs: int = Field(200_000, ge=0)
    """The most past runs of all services together."""
    max_bytes: int = Field(400 * 2**20, ge=0)
    """The most memory that past runs take in one process. Beyond a limit, the oldest go."""
    earlier_turns: int = Field(20, ge=1, le=200)
    """The most stored turns of its conversation that are read for an answer."""
    earlier_bytes: int = Field(256 * 2**10, gt=0)
    """The most bytes of those turns, newest first."""
