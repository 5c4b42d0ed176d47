"""How to read the uncertainty of one tool."""

from sidecar.config.section import Section
from sidecar.domain.scores import ToolKind


class ToolSettings(Section):
    kind: ToolKind | None = None
    """Overrides the kind that is read from the tool's output."""
