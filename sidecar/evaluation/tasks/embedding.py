"""Sentence embeddings, for the retriever."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sidecar.evaluation.tasks.task import TaskResources
from sidecar.providers.backends import require_torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_MAX_TOKENS = 256  # As its model card has it.
_BATCH = 16


class Embedder:
    def __init__(self, supplies: TaskResources) -> None:
        self._supplies = supplies

    def embed(self, texts: Sequence[str], what: str) -> np.ndarray:
        """A row of unit length for each text."""
        by_length = sorted(set(texts), key=lambda text: (len(text), text))
        rows: list[bytes] = []
        while batch := by_length[len(rows) : len(rows) + _BATCH]:
            rows += self._supplies.journal.recall(MODEL, batch, self._compute, bytes)
            self._supplies.progress(f"Embedding {what}", len(rows), len(by_length))
        known = dict(zip(by_length, rows, strict=True))
        return np.array([np.frombuffer(known[text], "<f4") for text in texts])

    def _compute(self, texts: list[str]) -> list[bytes]:
        network, tokenizer = self._loaded
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKENS, return_tensors="pt"
        ).to(network.device)
        sums = (network(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
        rows = (sums / sums.norm(dim=1, keepdim=True)).cpu().numpy().astype("<f4")
        return [row.tobytes() for row in rows]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        require_torch("the retriever")
        from sidecar.providers.local.loading import load_encoder

        return load_encoder(MODEL, self._supplies.device)
