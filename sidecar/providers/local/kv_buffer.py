"""The keys and values of one batch, laid out as a single sequence that holds a tree of tokens."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from sidecar.providers.local.reader import cache_keyword


class _InPlaceCache(DynamicCache):  # type: ignore[misc]
    """Writes each layer's new states into given places, where the library would copy them all."""

    def __init__(self, states: Tensor, places: Tensor, length: int) -> None:
        super().__init__()
        self._states, self._places, self._length = states, places, length

    def update(
        self, keys: Tensor, values: Tensor, layer: int, *_args: Any, **_kwargs: Any
    ) -> tuple[Tensor, Tensor]:
        all_keys, all_values = self._states[layer, :, None, :, : self._length]
        all_keys.index_copy_(2, self._places, keys)
        all_values.index_copy_(2, self._places, values)
        return all_keys, all_values


class KvBuffer:
    """Each token has a place here and a position in its own sequence, and sees its ancestors."""

    def __init__(self, network: Any, states: Tensor) -> None:
        self.states = states
        self.device = states.device
        self.positions = torch.zeros(states.shape[-2], dtype=torch.long, device=self.device)
        self._network = network
        self._cache_keyword = cache_keyword(network)

    def read(
        self,
        tokens: Sequence[int],
        places: Tensor,
        visible: Tensor,
        wanted: Sequence[int],
        **attention: Any,
    ) -> Tensor:
        """One forward pass. Token `i` sees the places `visible[i]`. Gives the `wanted` logits."""
        positions = self.positions[places]
        cache = _InPlaceCache(self.states, places, visible.shape[1])
        output = self._network(
            input_ids=torch.tensor([tokens], device=self.device),
            position_ids=positions[None],
            attention_mask=self._masks(visible, positions),
            logits_to_keep=torch.tensor(wanted or [0], device=self.device),
            use_cache=True,
            **{self._cache_keyword: cache},
            **attention,
        )
        logits: Tensor = output.logits[0, : len(wanted)]
        return logits

    def _masks(self, visible: Tensor, positions: Tensor) -> Tensor | dict[str, Tensor]:
        config = self._network.config
        window = getattr(config, "sliding_window", None)
        if not window:
            return self._additive(visible)
        near = self.positions[None, : visible.shape[1]] > positions[:, None] - window
        sliding = self._additive(visible & near)
        if getattr(config, "layer_types", None) is None:
            return sliding
        return {"full_attention": self._additive(visible), "sliding_attention": sliding}

    def _additive(self, visible: Tensor) -> Tensor:
        rows, length = visible.shape
        dtype = self.states.dtype
        # CUDA's attention copies a mask, in every layer, unless its rows are aligned.
        mask = torch.full(
            (rows, length + -length % 16), torch.finfo(dtype).min, dtype=dtype, device=self.device
        )
        return mask[:, :length].masked_fill_(visible, 0)[None, None]
