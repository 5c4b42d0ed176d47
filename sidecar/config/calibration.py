"""Which answers and labels calibration learns from."""

from datetime import timedelta

from pydantic import Field

from sidecar.config.section import Duration, Period, Section


class CalibrationSettings(Section):
    window: Period = timedelta(days=30)
    """Only answers given this recently count, by their own time and not that of receipt."""
    max_labels: int = Field(100_000, ge=100)
    """With more labelled answers than this, the window is shortened to hold the newest."""
    sample_size: int = Field(10_000, ge=100)
    """With more unlabelled answers than this, a uniform sample of this size stands for them."""
    min_class_labels: int = Field(30, ge=1)
    """A tool or class with fewer labels falls back to its service and model."""
    refit_interval: Duration = timedelta(seconds=30)
    """How often new traffic alone causes a refit. A new label causes one at once."""
