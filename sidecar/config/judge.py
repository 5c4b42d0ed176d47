"""The model that reads a conversation and says whether it went wrong."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from sidecar.config.resample import ModelSettings
from sidecar.config.section import Section

_Rubric = Annotated[str, Field(max_length=8000)]


class JudgeSettings(Section):
    enabled: bool = True
    """Whether the judge runs. It needs a backend, and follows `[resample] when` and its budget."""
    rubric: _Rubric = ""
    """What else makes an answer wrong in your app, in plain words."""
    rubrics: dict[str, _Rubric] = {}
    """Rubrics by service, each in place of `rubric`."""
    max_prompt_tokens: int | None = Field(None, ge=200)
    """Longer conversations are shortened. By default 12,000 on a server, and else 2,000."""
    max_tokens: int = Field(400, ge=0)
    """The longest verdict. With 0 the judge gives only a probability, which needs logprobs."""
    backend: ModelSettings | None = None
    """The model that judges, if not the answer's own backend. It takes a backend's keys."""

    def rubric_of(self, service: str) -> str:
        return self.rubrics.get(service, self.rubric).strip()

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if self.backend and not self.backend.model:
            raise ValueError("`backend` needs `model`")
        return self
