"""How many series a scrape may hold, and how long it may take."""

from datetime import timedelta

from pydantic import Field

from sidecar.config.section import Duration, Section


class MetricsSettings(Section):
    max_label_values: int = Field(200, ge=1)
    """The most services, and models, and tools, that one process names. The rest are `_other`."""
    max_series: int = Field(19_000, ge=1000)
    """The most series in one scrape."""
    database_timeout: Duration = timedelta(seconds=2)
    """How long a scrape waits for the database before it goes on without its figures."""
