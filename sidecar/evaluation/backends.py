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
        self._journalled: dict[tuple[ModelSettings, str], Model] = {}

    def model(self, settings: ModelSettings, name: str) -> Model:
        name = settings.model or name
        server = (settings.base_url, settings.extra_body) if settings.is_server else None
        load = partial(super().model, settings, name)
        return self._journalled.setdefault((settings, name), _Model(self, name, server, load))

    def nli(self) -> EntailmentModel:
        return _Judge(self, self._settings.resample.nli_model, super().nli)

    def recall(
        self,
        subject: object,
        orders: Sequence[Order],
        compute: Callable[[list[Order]], Sequence[Result]],
        kind: type[Result],
    ) -> list[Result]:
        try:
            return self.journal.recall(subject, orders, compute, kind, _was_answered)
        except SidecarError as error:
            self.failure = error
            self.stop.set()
            raise


class _Model:
    def __init__(
        self, owner: JournalledBackends, name: str, server: object, load: Callable[[], Model]
    ) -> None:
        self.name = name
        self._owner, self._subject, self._load = owner, (name, server), load

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        return self._owner.recall(
            self._subject, prompts, lambda new: self._load().generate(new), Reply
        )

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        return self._owner.recall(
            self._subject, questions, lambda new: self._load().weigh(new), ReplyProbabilities
        )


def _was_answered(result: object) -> bool:
    """A refusal, as for a wrong key or a spent quota, is worth asking again in the next run."""
    if not isinstance(result, Reply | ReplyProbabilities):
        return True
    return result.problem is None or result.tokens_spent > 0


class _Judge:
    def __init__(
        self, owner: JournalledBackends, name: str, load: Callable[[], EntailmentModel]
    ) -> None:
        self.name = name
        self._owner, self._load = owner, load

    def entails(self, claims: Sequence[EntailmentPair]) -> list[bool]:
        return self._owner.recall(self.name, claims, lambda new: self._load().entails(new), bool)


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
