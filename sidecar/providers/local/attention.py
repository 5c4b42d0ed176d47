"""Attention over a tree of tokens, without copies of shared heads or work on unseen branches."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_NAME = "sidecar_sdpa"
# Up to this many rows, a CPU spends more on reading the keys than on multiplying them.
_FEW_ROWS = 64
# What a group costs beyond its scores: copying its keys, in rows, and its calls, in scores.
_COPY_ROWS, _CALL_SCORES = 4, 1000


class RowGroup(NamedTuple):
    """Adjacent rows, and every place that any of them sees."""

    rows: slice
    places: Tensor
    masks: dict[int, Tensor]  # Its part of each of the pass's masks, which many layers use.


def group_rows(visible: Tensor, prompts: Sequence[int]) -> list[RowGroup]:
    """A group for each prompt's rows; or none, where one product over all places is cheaper."""
    if visible.device.type != "cpu":
        return []
    groups, start, cost = [], 0, 0
    for _, run in groupby(prompts):
        count = len(list(run))
        rows = slice(start, start + count)
        places = visible[rows].any(dim=0).nonzero()[:, 0]
        groups.append(RowGroup(rows, places, {}))
        start, cost = rows.stop, cost + (count + _COPY_ROWS) * len(places) + _CALL_SCORES
    return groups if cost < visible.numel() else []


def use_grouped_attention(network: Any) -> None:
    config = network.config
    if getattr(config, "attn_logit_softcapping", None):
        network.set_attn_implementation("eager")  # The fused kernels cannot cap scores.
    elif config._attn_implementation == "sdpa":
        AttentionInterface.register(_NAME, _attend)
        AttentionMaskInterface.register(_NAME, sdpa_mask)
        network.set_attn_implementation(_NAME)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    row_groups: Sequence[RowGroup] = (),
    **options: Any,
) -> Any:
    if mask is None or len(query) > 1:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    scale = options.get("scaling")
    parts = []
    for rows, places, masks in row_groups:
        if id(mask) not in masks:
            masks[id(mask)] = mask[0, 0, rows].index_select(1, places)
        keys, values = (
            each[0].transpose(0, 1).index_select(0, places).transpose(0, 1) for each in (key, value)
        )
        parts.append(_attend_by_key_head(query[0, :, rows], keys, values, masks[id(mask)], scale))
    parts = parts or [_attend_by_key_head(query[0], key[0], value[0], mask[0, 0], scale)]
    return torch.cat(parts)[None], None


def _attend_by_key_head(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None
) -> Tensor:
    """Takes (head, token, feature), and gives (token, head, feature)."""
    queries = torch.unflatten(query, 0, (len(key), -1))
    sharing, rows = queries.shape[1:3]
    if query.device.type == "cpu" and rows <= _FEW_ROWS:
        # The query heads of a key head stand as further rows, so that its keys are read once.
        stacked, masks = queries.flatten(1, 2)[None], torch.cat([mask] * sharing)
        output = scaled_dot_product_attention(stacked, key[None], value[None], masks, scale=scale)
        output = torch.unflatten(output[0], 1, (sharing, rows))
    else:
        # Each key head stands as one sequence of a batch, and its query heads see a view of it.
        keys, values = (each[:, None].expand(-1, sharing, -1, -1) for each in (key, value))
        output = scaled_dot_product_attention(queries, keys, values, mask[None, None], scale=scale)
    return output.permute(2, 0, 1, 3).flatten(1, 2)
