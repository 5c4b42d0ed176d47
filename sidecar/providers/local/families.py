"""Which shortcuts hold for which architectures. The tests check every family named here."""

from typing import Any

# They take order from `position_ids` and the mask alone.
TREE_FAMILIES = frozenset(
    {"cohere", "gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"}
    | {"mixtral", "olmo2", "phi", "phi3", "qwen2", "qwen3", "qwen3_moe", "smollm3", "starcoder2"}
)
# They call their linear layers, and never compute with the weights themselves.
PACKED_FAMILIES = TREE_FAMILIES | {"bart", "deberta-v2", "t5"}


def reads_as_tree(config: Any) -> bool:
    rope = (getattr(config, "rope_parameters", None) or {}).get("rope_type")
    # These two change every position's encoding with the length of the longest sequence.
    return config.model_type in TREE_FAMILIES and rope not in ("dynamic", "longrope")
