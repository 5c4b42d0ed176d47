"""Spares a DeBERTa classifier the work that cannot change its verdict."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_outputs import BaseModelOutput


class ShortTextEncoder(torch.nn.Module):
    """The library projects and scores every relative position that it knows, in every pass.

    This runs the same layers, projects the positions once, and scores those that a text holds.
    """

    def __init__(self, encoder: Any, config: Any) -> None:
        super().__init__()
        self.whole = encoder
        self._heads = config.num_attention_heads
        zero = config.position_buckets  # The row of distance 0.
        self._longest = zero // 2  # Beyond it, distances share rows.
        near = encoder.get_rel_embedding()[None, zero - self._longest : zero + self._longest + 1]
        attentions = [layer.attention.self for layer in encoder.layer]
        # Each is (head, distance, feature). Those of the keys run from the greatest distance down.
        self._keys = [self._by_head(each.key_proj(near))[:, 0].flip(1) for each in attentions]
        self._queries = [self._by_head(each.query_proj(near))[:, 0] for each in attentions]

    def forward(self, states: Tensor, mask: Tensor, **options: Any) -> Any:
        if states.shape[1] > self._longest:
            return self.whole(states, mask, **options)
        padding = torch.where(mask[:, None].bool(), 0, torch.finfo(states.dtype).min)
        for index, layer in enumerate(self.whole.layer):
            attended = self._attend(index, states, padding)
            if layer is self.whole.layer[-1]:  # The verdict is read from the first token alone.
                attended, states = attended[:, :1], states[:, :1]
            states = layer.attention.output(attended, states)
            states = layer.output(layer.intermediate(states), states)
        return BaseModelOutput(last_hidden_state=states, hidden_states=(states,))

    def _attend(self, index: int, states: Tensor, padding: Tensor) -> Tensor:
        attention = self.whole.layer[index].attention.self
        projections = attention.query_proj, attention.key_proj, attention.value_proj
        query, key, value = (self._by_head(project(states)) for project in projections)
        scale = (3 * query.shape[-1]) ** -0.5
        bias = self._scores(query, self._keys[index]) + self._scores(key, self._queries[index]).mT
        bias = torch.add(padding, bias, alpha=scale)
        attended = scaled_dot_product_attention(query, key, value, bias, scale=scale)
        return attended.permute(1, 2, 0, 3).flatten(2)

    def _by_head(self, states: Tensor) -> Tensor:
        """(head, text, token, feature)"""
        return torch.unflatten(states, -1, (self._heads, -1)).permute(2, 0, 1, 3).contiguous()

    def _scores(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """At `[i, j]`, token `i` times the position that lies `j - i` from the middle one."""
        heads, texts, length, _ = tokens.shape
        used = positions[:, self._longest - length : self._longest + length]
        scores = (tokens.flatten(1, 2) @ used.mT).view(heads, texts, -1)
        # Rows that are one shorter shift each token's scores one further than the last token's.
        return scores[..., length:].unfold(-1, length, 2 * length - 1)[:, :, :length]


def skip_unused_work(network: Any) -> None:
    """The logits stay the same. Only DeBERTa's third version, in its usual form, is changed."""
    config = network.config
    if (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and getattr(config, "position_buckets", -1) > 0
        and getattr(config, "share_att_key", False)
        and not getattr(config, "conv_kernel_size", 0)
    ):
        network.base_model.encoder = ShortTextEncoder(network.base_model.encoder, config)
