"""DeBERTa scores every relative position that it knows, though a short text holds few of them."""

from typing import Any

from torch import Tensor


def skip_unused_positions(network: Any) -> None:
    """The results stay the same. Other architectures are left alone."""
    if network.config.model_type == "deberta-v2":
        for module in network.modules():
            if hasattr(module, "disentangled_attention_bias") and hasattr(module, "pos_ebd_size"):
                _narrow(module)


def _narrow(attention: Any) -> None:
    # Row `known` of the embeddings is distance 0, and `pos_ebd_size` rows lie on each side of it.
    known, original = attention.pos_ebd_size, attention.disentangled_attention_bias

    def bias(query: Tensor, key: Tensor, distances: Tensor, embeddings: Tensor, scale: int) -> Any:
        span = attention.pos_ebd_size = min(known, key.shape[-2])
        return original(query, key, distances, embeddings[known - span : known + span], scale)

    attention.disentangled_attention_bias = bias
