"""Masked attention that does not copy the keys and values for each head that shares them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "sidecar_sdpa"


def use_grouped_attention(network: Any) -> None:
    config = network.config
    if getattr(config, "attn_logit_softcapping", None):
        network.set_attn_implementation("eager")  # The fused kernels cannot cap scores.
    elif config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        config._attn_implementation = _NAME


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, **options: Any
) -> Any:
    if mask is None or len(query) > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    # Each key head stands as one sequence of a batch, and its query heads see a view of it.
    queries = torch.unflatten(query[0], 0, (key.shape[1], -1))
    keys, values = (each[0, :, None].expand(-1, queries.shape[1], -1, -1) for each in (key, value))
    output = scaled_dot_product_attention(queries, keys, values, mask, scale=options.get("scaling"))
    return output.permute(2, 0, 1, 3).flatten(1, 2)[None].contiguous(), None
