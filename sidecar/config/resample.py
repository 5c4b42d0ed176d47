"""Which models resample, and how much."""

from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Literal, Self
from urllib.parse import parse_qs

from pydantic import AnyHttpUrl, Field, JsonValue, model_validator

from sidecar.config.section import Duration, Section


class ModelSettings(Section):
    kind: Literal["openai", "anthropic", "gemini", "bedrock", "transformers"]
    """A server's API: `openai` (also Azure and compatible servers), `anthropic`, `gemini` or
    `bedrock`. Or `transformers`, for a model that the worker loads."""
    model: str | None = Field(None, min_length=1)
    """The model to run. A server defaults to the one that the app asked for."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """For `transformers`: `auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """For `transformers`: `float32`, `bfloat16` or `float16`. `auto` picks 8, 16 or 32 bits."""
    base_url: str | None = None
    """For a server: its URL, as the provider's client takes it. The default is the provider's."""
    api: Literal["auto", "chat", "responses"] = "auto"
    """For `openai`: `chat` or `responses`. `auto` is `chat` until the server asks for the other."""
    region: str | None = Field(None, pattern=r"^[a-z0-9]+(-[a-z0-9]+)*$")
    """For `bedrock`: the AWS region, if not that of the environment."""
    api_key_env: str | None = Field(None, min_length=1, repr=False)
    """For a server: the environment variable that holds the key."""
    api_key_file: str | None = Field(None, min_length=1, repr=False)
    """For a server: a file that holds the key, in place of `api_key_env`."""
    concurrency: int = Field(4, ge=1, le=1000)
    """For a server: the most requests that one worker has in flight."""
    timeout: Duration = timedelta(seconds=60)
    """For a server: how long one request may take."""
    retries: int = Field(3, ge=0, le=10)
    """For a server: how often a request is repeated after a 429, a 5xx or a broken connection."""
    extra_body: dict[str, JsonValue] = {}
    """For a server: fields to add to every request, such as `{top_k = 0, min_p = 0}`."""

    @property
    def is_server(self) -> bool:
        return self.kind != "transformers"

    def __hash__(self) -> int:
        return hash(self.model_dump_json())

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kind == "transformers" and not self.model:
            raise ValueError('kind = "transformers" needs `model`, a model\'s name or folder')
        if self.api_key_env and self.api_key_file:
            raise ValueError("set `api_key_env` or `api_key_file`, not both")
        if self.region and self.kind != "bedrock":
            raise ValueError('`region` is for kind = "bedrock"')
        if self.api != "auto" and self.kind != "openai":
            raise ValueError('`api` is for kind = "openai"')
        is_named = self.base_url or self.api_key_env or self.api_key_file
        if self.is_server and self.kind != "bedrock" and not is_named:
            raise ValueError(
                f'kind = "{self.kind}" needs `base_url`, or `api_key_env` for the provider itself'
            )
        return self

    @model_validator(mode="after")
    def _plain_url(self) -> Self:
        if self.base_url is None:
            return self
        try:
            url = AnyHttpUrl(self.base_url)
        except ValueError:
            raise ValueError("write `base_url` like http://127.0.0.1:8000/v1") from None
        # URLs end up in logs and errors.
        is_azure = self.kind == "openai" and parse_qs(url.query).keys() == {"api-version"}
        if url.username or url.password or (url.query and not is_azure):
            raise ValueError("`base_url` takes no password or query; name a key with `api_key_env`")
        return self


class BackendSettings(ModelSettings):
    models: tuple[str, ...] = Field(("*",), min_length=1)
    """Patterns for the requested or the response model of the answers that it replays."""

    def serves(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self.models)


class ResampleSettings(Section):
    when: Literal["never", "needed", "always"] = "needed"
    """Which answers are resampled: `never`, `needed` or `always`."""
    min_nearness: float = Field(0.4, ge=0, le=1)
    """Under `needed`: how near the free scores must be to changing the flag, from 0 to 1."""
    max_age: Duration = timedelta(hours=1)
    """An older answer gets no job, and is notified only in a summary."""

    samples: int = Field(10, ge=0, le=200)
    """Replies drawn for semantic entropy, and again for marginal entropy. 0 turns both off."""
    temperature: float = Field(1.0, gt=0, le=2)
    """The temperature of the samples. Closed sets are computed exactly only at 1."""
    max_tokens: int = Field(1024, gt=0)
    """The longest sample or vote."""
    closed_mass: float = Field(0.95, gt=0.5, le=1)
    """A closed set replaces sampling when it holds this much probability. 1 turns that off."""
    marginal: Literal["never", "retrieval", "classifiers", "always"] = "retrieval"
    """Which turns get marginal entropy: `retrieval`, `classifiers`, both (`always`) or `never`."""
    marginal_outcomes: int = Field(5, ge=2, le=50)
    """The most tool outcomes under which the final call is replayed."""
    marginal_mass: float = Field(0.99, gt=0.5, le=1)
    """No more outcomes are replayed once they hold this much of the tools' probability."""
    paraphrases: int = Field(15, ge=0, le=100)
    """Variants of the question that vote. 0 turns the ensemble off."""
    min_paraphrases: int = Field(5, ge=2)
    """With fewer good variants than this, or than `paraphrases`, there is no ensemble."""
    paraphraser: ModelSettings | None = None
    """The model that writes the variants, if not the backend's. It takes a backend's keys."""
    keep_paraphrases: Duration = timedelta(days=1)
    """How long the variants of a question are cached."""

    step_votes: int = Field(5, ge=0, le=100)
    """Replays of each step that changes something. 0 turns step certainty off."""
    max_steps: int = Field(2, ge=1, le=100)
    """The most steps of one turn that are replayed."""
    actions: tuple[str, ...] = ()
    """Patterns for the names of tools that change something, whatever their names suggest."""
    look_ups: tuple[str, ...] = ()
    """Patterns for the names of tools that change nothing. `actions` overrules them."""

    judge: Literal["auto", "nli", "server", "rules"] = "auto"
    """What compares meanings when rules cannot. `auto` is `nli` where torch is installed."""
    nli_model: str = "cross-encoder/nli-deberta-v3-xsmall"
    """The model that decides whether two samples mean the same."""
    nli_device: str = "auto"
    """Where the NLI model runs."""
    nli_dtype: Literal["auto", "float32"] = "auto"
    """`auto` runs the NLI model in 8 bits on an x86 CPU, and `float32` never does."""
    judge_server: ModelSettings | None = None
    """The server that compares meanings, if not the backend's. It takes a backend's keys."""

    tokens_per_hour: int = Field(500_000, gt=0)
    """The cap on tokens, shared by all workers."""
    burst: float = Field(0.25, gt=0, le=1)
    """The share of those that may be spent at once. The rest is paced; 1 turns pacing off."""
    requests_per_minute: int = Field(600, gt=0)
    """The cap on requests to model servers, shared by all workers."""
    kept_for_audit: float = Field(0.2, ge=0, lt=1)
    """The share of the tokens kept for the audit sample and for resampling on request."""

    deadline: Duration = timedelta(minutes=15)
    """How long an answer waits for its job. After that it keeps the scores that it has."""
    max_queue: int = Field(10_000, gt=0)
    """With more jobs than this waiting, the least useful are dropped."""
    batch: int = Field(8, ge=1, le=1000)
    """The most jobs that one worker runs together."""
    lease: Duration = timedelta(seconds=30)
    """How long after a worker's death its jobs go to another."""
    attempts: int = Field(3, ge=1, le=20)
    """How often a job is tried."""

    @model_validator(mode="after")
    def _enough_draws(self) -> Self:
        for name in ("samples", "paraphrases", "step_votes"):
            if getattr(self, name) == 1:
                raise ValueError(f"one draw cannot show doubt: set `{name}` to 0, or to 2 or more")
        return self

    @model_validator(mode="after")
    def _judge_is_named(self) -> Self:
        if self.judge_server and not self.judge_server.model:
            raise ValueError("`judge_server` needs `model`")
        return self
