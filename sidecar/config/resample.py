"""Which models resample, and how much."""

from datetime import timedelta
from typing import Literal

from pydantic import Field

from sidecar.config.section import Duration, Section


class BackendSettings(Section):
    models: tuple[str, ...] = ("*",)
    """Patterns for the requested or the response model of the answers that it replays."""
    kind: Literal["openai", "transformers"]
    """An OpenAI-compatible server, or a model loaded by the worker."""
    model: str | None = None
    """The model to run. A server defaults to the one that the app asked for."""
    device: str = "auto"
    """For `transformers`: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""
    base_url: str | None = None
    """For `openai`: the server's URL, ending in `/v1`."""
    api_key_env: str | None = None
    """For `openai`: the environment variable that holds the key."""


class ResampleSettings(Section):
    when: Literal["never", "needed", "always"] = "needed"
    """Which answers are resampled."""
    samples: int = Field(10, ge=0, le=200)
    """Replies drawn for semantic entropy."""
    paraphrases: int = Field(15, ge=0, le=100)
    """Variants of the question that vote. 0 turns the ensemble off."""
    tokens_per_hour: int = Field(500_000, gt=0)
    """The cap on tokens, shared by all workers."""
    max_age: Duration = timedelta(hours=1)
    """An older answer gets no job and no notification."""
    nli_model: str = "cross-encoder/nli-deberta-v3-xsmall"
    """The model that decides whether two samples mean the same."""
