"""Reads with the network's own cache and masks, which is right for any architecture."""

import inspect
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutput

from sidecar.providers.local.reader import Ids, Path, cache_keyword

_KEPT_ENCODINGS = 48


class PlainRows:
    """`inputs` are the tokens so far. `sources` are an encoder's states and mask, by row."""

    def __init__(self, network: Any, inputs: Tensor, sources: tuple[Tensor, ...] = ()) -> None:
        self._network = network
        self._inputs = inputs
        self._sources = sources
        self._cache: Any = None
        self._cache_keyword = cache_keyword(network)
        trims = "logits_to_keep" in inspect.signature(network.forward).parameters
        self._options = {"logits_to_keep": 1} if trims else {}
        self.logits = self._forward()

    def advance(self, parents: Sequence[int], tokens: Sequence[int]) -> None:
        if list(parents) != list(range(len(self._inputs))):
            rows = torch.tensor(parents, device=self._inputs.device)
            self._inputs = self._inputs[rows]
            self._sources = tuple(source[rows] for source in self._sources)
            if self._cache is not None:
                self._cache.reorder_cache(rows)
        self._inputs = torch.cat([self._inputs, self._inputs.new_tensor(tokens)[:, None]], dim=1)
        self.logits = self._forward()

    def _forward(self) -> Tensor:
        arguments: dict[str, Any] = {"use_cache": True, **self._options}
        unread = self._inputs
        if self._cache is not None:
            arguments[self._cache_keyword] = self._cache
            unread = unread[:, -1:]
        if self._sources:
            states, mask = self._sources
            arguments["encoder_outputs"] = BaseModelOutput(last_hidden_state=states)
            output = self._network(decoder_input_ids=unread, attention_mask=mask, **arguments)
        else:
            output = self._network(input_ids=unread, **arguments)
        # A network with a state of some other kind reads the whole sequence again.
        cache = getattr(output, self._cache_keyword, None)
        self._cache = cache if isinstance(cache, Cache) else None
        logits: Tensor = output.logits[:, -1]
        return logits


class PlainReader:
    """An encoder-decoder takes several prompts. A causal network takes one, and so no padding."""

    def __init__(self, network: Any) -> None:
        self._network = network
        on_gpu = network.device.type == "cuda"
        self.most_rows = 256 if on_gpu else 64
        self._most_tokens = 131_072 if on_gpu else 8192
        # A prompt that was weighed is often sampled next.
        self._encoded = lru_cache(_KEPT_ENCODINGS)(self._encode)

    def fitting(self, demands: Sequence[tuple[Ids, int]]) -> int:
        longest = 0
        for count, (prompt, room) in enumerate(demands):
            longest = max(longest, len(prompt) + room)
            if longest * (count + 1) > self._most_tokens:
                return count
            if prompt != demands[0][0] and not self._network.config.is_encoder_decoder:
                return count
        return len(demands)

    def start(self, prompts: Sequence[Ids], room: int) -> PlainRows:
        network, device = self._network, self._network.device
        if not network.config.is_encoder_decoder:
            return PlainRows(network, torch.tensor(prompts, device=device))
        rows = [torch.tensor(prompt, device=device) for prompt in prompts]
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True)
        padded = pad_sequence(rows, batch_first=True)
        if device.type == "cpu":  # There a batch saves less than its padding costs.
            states = pad_sequence([self._encoded(prompt) for prompt in prompts], batch_first=True)
        else:
            states = network.get_encoder()(input_ids=padded, attention_mask=mask).last_hidden_state
        first = network.generation_config.decoder_start_token_id
        return PlainRows(network, padded.new_full((len(prompts), 1), first), (states, mask))

    def _encode(self, prompt: Ids) -> Tensor:
        output = self._network.get_encoder()(input_ids=torch.tensor([prompt]))
        states: Tensor = output.last_hidden_state[0]
        return states

    def follow(self, paths: Sequence[Path]) -> Iterator[tuple[list[Path], Tensor]]:
        by_depth = groupby(sorted(paths, key=_depth), key=_depth)
        level, *deeper = [list(group) for _, group in by_depth]
        rows = self.start([path.prompt for path in level], 0)
        yield level, rows.logits
        for children in deeper:
            row_of = {path: row for row, path in enumerate(level)}
            parents = [row_of[Path(path.prompt, path.reply[:-1])] for path in children]
            rows.advance(parents, [path.reply[-1] for path in children])
            yield children, rows.logits
            level = children


def _depth(path: Path) -> int:
    return len(path.reply)
