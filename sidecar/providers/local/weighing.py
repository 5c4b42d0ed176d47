"""The exact probability that a prompt is followed by given tokens."""

import math
from collections.abc import Sequence

from sidecar.providers.local.reader import Path, Reader


class Weigher:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader

    def fitting(self, paths: Sequence[Path]) -> int:
        return self._reader.fitting([(path.prompt, len(path.reply)) for path in paths])

    def run(self, paths: Sequence[Path]) -> list[float]:
        """Replies that start alike share the work on their first tokens."""
        next_tokens: dict[Path, set[int]] = {}
        for path in paths:
            for stem, token in _steps(path):
                next_tokens.setdefault(stem, set()).add(token)
        logprobs: dict[tuple[Path, int], float] = {}
        for stems, logits in self._reader.follow(list(next_tokens)):
            asked = [(row, token) for row, stem in enumerate(stems) for token in next_tokens[stem]]
            rows, tokens = map(list, zip(*asked, strict=True))
            values = logits.float().log_softmax(dim=-1)[rows, tokens].tolist()
            for (row, token), value in zip(asked, values, strict=True):
                logprobs[stems[row], token] = value
        return [math.exp(sum(logprobs[step] for step in _steps(path))) for path in paths]


def _steps(path: Path) -> list[tuple[Path, int]]:
    return [(Path(path.prompt, path.reply[:at]), token) for at, token in enumerate(path.reply)]
