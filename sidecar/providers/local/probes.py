"""Ordinary text of several kinds, on which a network's layers are scaled and then checked."""

from typing import Any

from torch import Tensor

# No reply starts this early in a text.
_UNSAMPLED = 4
_PAIRS = (
    ("When does the museum open? It opens at 9:30 on weekdays.", "It is closed until noon."),
    ("The river froze in 1947, and people walked across it.", "People crossed the frozen river."),
    ("Could you move my appointment to Friday, please?", "Of course. Would 3 pm suit you?"),
    ('{"id": "A-2071", "status": "pending", "total": 84.5}', "The payment has not gone through."),
    ("def mean(values):\n    return sum(values) / len(values)", "This fails on an empty list."),
    ("Is copper a metal? Answer yes or no.", "Yes, and it conducts heat well."),
    ("Der Zug nach Wien hat zwanzig Minuten Verspätung.", "The train is late."),
    ("I'm sorry, but I can't find an account under that name.", "No such account was found."),
)


def next_token_logits(network: Any, tokenizer: Any) -> Tensor:
    text = "\n\n".join("\n".join(pair) for pair in _PAIRS)
    ids = tokenizer(text, return_tensors="pt", verbose=False)["input_ids"]
    logits: Tensor = network(ids[:, : network.config.max_position_embeddings]).logits[0]
    return logits[_UNSAMPLED:]


def label_logits(network: Any, tokenizer: Any) -> Tensor:
    firsts, seconds = map(list, zip(*_PAIRS, strict=True))
    logits: Tensor = network(**tokenizer(firsts, seconds, padding=True, return_tensors="pt")).logits
    return logits
