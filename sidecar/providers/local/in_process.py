"""What the models that run in this process have in common."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from sidecar.providers.local.batching import interrupt_on
from sidecar.providers.local.loading import Loaded


class InProcessModel:
    """`name` is a model on the Hugging Face Hub, or a folder. Calls from threads take turns."""

    def __init__(self, name: str, loaded: Loaded, stop: threading.Event | None) -> None:
        self.name = name
        self.loaded = loaded
        self._lock = threading.Lock()
        interrupt_on(stop, loaded.network)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock, torch.inference_mode():
            yield
