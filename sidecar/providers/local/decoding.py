"""Draws replies token by token, or weighs given ones. Rows that agree so far are shared."""

import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sidecar.providers.local.reader import Ids, Path, Reader

# Colder than this is greedy, and dividing by it could overflow.
_COLDEST = 1e-5
# A character takes at most four bytes, and so at most four tokens.
_LONGEST_CHARACTER = 4


class SampleRequest(NamedTuple):
    """One reply to draw. Its own `seed` makes it independent of the rest of the batch."""

    prompt: Ids
    seed: str
    temperature: float
    max_tokens: int
    stop: tuple[str, ...]


class PartialReply(NamedTuple):
    """A reply so far, without its end token. `pieces` are what each token added to `text`."""

    ids: Ids = ()
    logprobs: tuple[float, ...] = ()
    pieces: tuple[str, ...] = ()
    text: str = ""
    cut: bool = False


class Decoder:
    def __init__(self, reader: Reader, tokenizer: Any, end_tokens: frozenset[int]) -> None:
        self._reader = reader
        self._tokenizer = tokenizer
        self._end_tokens = end_tokens

    def fitting(self, draws: Sequence[SampleRequest]) -> int:
        return self._reader.fitting([(draw.prompt, draw.max_tokens) for draw in draws])

    def run(self, draws: Sequence[SampleRequest]) -> list[PartialReply]:
        prompts = list(dict.fromkeys(draw.prompt for draw in draws))
        rows = self._reader.start(prompts, sum(draw.max_tokens for draw in draws))
        generators = [random.Random(draw.seed) for draw in draws]
        drafts = [PartialReply()] * len(draws)
        row_of = {index: prompts.index(draw.prompt) for index, draw in enumerate(draws)}
        while row_of:
            tokens, logprobs = choose_tokens(
                rows.logits[list(row_of.values())],
                [draws[index].temperature for index in row_of],
                [generators[index].random() for index in row_of],
            )
            steps: dict[tuple[int, int], int] = {}
            going_on = {}
            for (index, row), token, logprob in zip(row_of.items(), tokens, logprobs, strict=True):
                drafts[index], ended = self._extend(drafts[index], draws[index], token, logprob)
                if not ended:
                    going_on[index] = steps.setdefault((row, token), len(steps))
            if steps:
                rows.advance([row for row, _ in steps], [token for _, token in steps])
            row_of = going_on
        return drafts

    def _extend(
        self, draft: PartialReply, draw: SampleRequest, token: int, logprob: float
    ) -> tuple[PartialReply, bool]:
        """The draft with one more token, and whether it has ended."""
        if token in self._end_tokens:
            return draft, True
        piece = self._piece(draft, token)
        draft = PartialReply(
            (*draft.ids, token),
            (*draft.logprobs, logprob),
            (*draft.pieces, piece),
            draft.text + piece,
        )
        if stops := [at for stop in draw.stop if (at := draft.text.find(stop)) >= 0]:
            return _before(draft, min(stops)), True
        if len(draft.ids) >= draw.max_tokens:
            return draft._replace(cut=True), True
        return draft, False

    def _piece(self, draft: PartialReply, token: int) -> str:
        """The text that a token adds. It depends on those before: spaces, and split characters."""
        settled = len(draft.ids)
        while settled and not draft.pieces[settled - 1]:
            settled -= 1
        start = max(0, settled - _LONGEST_CHARACTER)
        before = self._decode(draft.ids[start:settled])
        after = self._decode((*draft.ids[start:], token))
        if after.endswith("\ufffd") and len(draft.ids) - settled < _LONGEST_CHARACTER:
            return ""
        return after[len(before) :]

    def _decode(self, ids: Ids) -> str:
        return str(self._tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))


def _before(draft: PartialReply, end: int) -> PartialReply:
    """The draft up to a character, with the tokens that start before it."""
    pieces: list[str] = []
    left = end
    for piece in draft.pieces:
        if left <= 0:
            break
        pieces.append(piece[:left])
        left -= len(piece)
    count = len(pieces)
    return PartialReply(draft.ids[:count], draft.logprobs[:count], tuple(pieces), draft.text[:end])


def choose_tokens(
    logits: Tensor, temperatures: Sequence[float], uniforms: Sequence[float]
) -> tuple[list[int], list[float]]:
    """A token for each row, from the whole vocabulary, and its logprob before temperature."""
    if logits.device.type == "mps":
        logits = logits.cpu()  # It has no double precision.
    logprobs = logits.float().log_softmax(dim=-1)
    tokens = torch.empty(len(logprobs), dtype=torch.long, device=logprobs.device)
    if cold := [row for row, temperature in enumerate(temperatures) if temperature < _COLDEST]:
        tokens[cold] = logprobs[cold].argmax(dim=-1)
    if warm := [row for row, temperature in enumerate(temperatures) if temperature >= _COLDEST]:
        scales = logprobs.new_tensor([temperatures[row] for row in warm])
        scaled = (logprobs[warm] if cold else logprobs) / scales[:, None]
        # In single precision the sum would swallow the rare tokens.
        sums = scaled.softmax(dim=-1).cumsum(-1, dtype=torch.float64)
        targets = sums.new_tensor([uniforms[row] for row in warm]) * sums[:, -1]
        drawn = torch.searchsorted(sums, targets[:, None], right=True)[:, 0]
        tokens[warm] = drawn.clamp(max=sums.shape[1] - 1)
    return tokens.tolist(), logprobs.gather(1, tokens[:, None])[:, 0].tolist()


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
