"""The configured models, behind the journal. One that is never needed is never loaded."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from sidecar.config.resample import ModelSettings
from sidecar.config.settings import Settings
from sidecar.domain.errors import SidecarError
from sidecar.evaluation.journal import Journal
from sidecar.providers.backends import Backends
from sidecar.providers.meter import Meter
from sidecar.providers.model import (
    ClosedQuestion,
    EntailmentModel,
    EntailmentPair,
    Model,
    Prompt,
    Reply,
    ReplyProbabilities,
)

Order = TypeVar("Order")
Result = TypeVar("Result")


class JournalledBackends(Backends):
    """A failure sets `stop` and is kept, since a worker would only give up that job and go on."""

    def __init__(self, settings: Settings, journal: Journal) -> None:
        super().__init__(settings, _Pace(settings.resample.requests_per_minute))
        self.journal = journal
        self.stop = threading.Event()
        self.failure: SidecarError | None = None
        self._models: dict[tuple[ModelSettings, str], Model] = {}

    def model(self, settings: ModelSettings, name: str) -> Model:
        name = settings.model or name
        server = (settings.base_url, settings.extra_body) if settings.kind == "openai" else None
        load = partial(super().model, settings, name)
        return self._models.setdefault((settings, name), _Model(self, name, server, load))

    def nli(self) -> EntailmentModel:
        return _Judge(self, self._settings.resample.nli_model, super().nli)

    def guarded(self, call: Callable[[list[Order]], Result]) -> Callable[[list[Order]], Result]:
        def attempt(orders: list[Order]) -> Result:
            try:
                return call(orders)
            except SidecarError as error:
                self.failure = error
                self.stop.set()
                raise

        return attempt


class _Model:
    def __init__(
        self, owner: JournalledBackends, name: str, server: object, load: Callable[[], Model]
    ) -> None:
        self.name = name
        self._owner, self._subject, self._load = owner, (name, server), load

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        @self._owner.guarded
        def call(new: list[Prompt]) -> list[Reply]:
            return self._load().generate(new)

        return self._owner.journal.recall(self._subject, prompts, call, Reply, _was_answered)

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        @self._owner.guarded
        def call(new: list[ClosedQuestion]) -> list[ReplyProbabilities]:
            return self._load().weigh(new)

        return self._owner.journal.recall(
            self._subject, questions, call, ReplyProbabilities, _was_answered
        )


def _was_answered(result: Reply | ReplyProbabilities) -> bool:
    """A refusal, as for a wrong key or a spent quota, is worth asking again in the next run."""
    return result.problem is None or result.tokens_spent > 0


class _Judge:
    def __init__(
        self, owner: JournalledBackends, name: str, load: Callable[[], EntailmentModel]
    ) -> None:
        self.name = name
        self._owner, self._load = owner, load

    def entails(self, claims: Sequence[EntailmentPair]) -> list[bool]:
        @self._owner.guarded
        def call(new: list[EntailmentPair]) -> list[bool]:
            return self._load().entails(new)

        return self._owner.journal.recall(self.name, claims, call, bool)


class _Pace(Meter):
    """Keeps to `requests_per_minute`. Tokens have no cap: every answer must be measured."""

    def __init__(self, per_minute: int) -> None:
        self._gap = 60 / per_minute
        self._next = time.monotonic()
        self._lock = threading.Lock()

    def admit_request(self) -> float:
        with self._lock:
            wait = max(self._next - time.monotonic(), 0.0)
            if not wait:
                self._next = time.monotonic() + self._gap
            return wait
