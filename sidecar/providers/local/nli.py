"""Decides entailment with a natural language inference model."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from sidecar.domain.errors import SettingsError, UnavailableError
from sidecar.domain.ids import digest
from sidecar.parsing.json_values import clean_text
from sidecar.providers.local.batching import run_in_batches
from sidecar.providers.local.loading import InProcessModel, Loaded, context_length, load_classifier
from sidecar.providers.model import EntailmentPair

Pair = tuple[str, str]
Encoded = dict[str, list[int]]

# A long question drowns out the answers, so that all of them seem to agree.
_QUESTION_TOKENS = 64
# Tokens can merge differently where texts are joined.
_SLACK = 4
# On a CPU, one more pass costs about as much as this many tokens for each thread.
_PASS_TOKENS = 32


class NliJudge(InProcessModel):
    def __init__(
        self,
        name: str,
        device: str = "auto",
        stop: threading.Event | None = None,
        *,
        dtype: str = "auto",
        loaded: Loaded | None = None,
        cache_size: int = 50_000,
    ) -> None:
        super().__init__(name, loaded or load_classifier(name, device, dtype), stop)
        self._network, self._tokenizer = self.loaded
        self._entailment = _entailment_label(name, self._network.config)
        self._context = min(context_length(self.loaded), self._tokenizer.model_max_length)
        self._batch_tokens = 32_768 if self._network.device.type == "cuda" else 1024
        self._cache_size = cache_size
        self._verdicts: OrderedDict[str, bool] = OrderedDict()

    def entails(self, claims: Sequence[EntailmentPair]) -> list[bool]:
        keys = [
            digest(*map(clean_text, (c.premise, c.hypothesis, c.question or ""))) for c in claims
        ]
        with self._turn():
            new = {
                k: claim for k, claim in zip(keys, claims, strict=True) if k not in self._verdicts
            }
            self._verdicts.update(zip(new, self._decide(list(new.values())), strict=True))
            verdicts = [self._verdicts[key] for key in keys]
            for key in keys:
                self._verdicts.move_to_end(key)
            while len(self._verdicts) > self._cache_size:
                self._verdicts.popitem(last=False)
        return verdicts

    def pairs(self, claim: EntailmentPair) -> list[Pair]:
        """What the network reads. The claim holds if it holds for every pair.

        The question gives way to the answers. Answers too long to be read together are
        compared part by part, so that no word of either is left out.
        """
        answers = clean_text(claim.premise), clean_text(claim.hypothesis)
        starts = [self._token_starts(answer) for answer in answers]
        room = self._context - self._tokenizer.num_special_tokens_to_add(pair=True) - 2 * _SLACK
        needed = sum(map(len, starts))
        if needed > room:
            count = -(-needed // (room - 2))
            premises, hypotheses = (
                _parts(*each, count) for each in zip(answers, starts, strict=True)
            )
            return list(zip(premises, hypotheses, strict=True))
        question = self._shorten(claim.question or "", min((room - needed) // 2, _QUESTION_TOKENS))
        return [(f"{question} {answers[0]}".strip(), f"{question} {answers[1]}".strip())]

    def _shorten(self, question: str, tokens: int) -> str:
        """Keeps the end, where a question follows its context."""
        question = clean_text(question)
        starts = self._token_starts(question)
        if len(starts) <= tokens:
            return question
        return question[starts[-tokens] :] if tokens else ""

    def _token_starts(self, text: str) -> list[int]:
        encoded = self._tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        return [start for start, _ in encoded["offset_mapping"]]

    def _decide(self, claims: list[EntailmentPair]) -> list[bool]:
        needs = [[pair for pair in self.pairs(claim) if pair[0] != pair[1]] for claim in claims]
        encoded = {pair: dict(self._tokenizer(*pair)) for pairs in needs for pair in pairs}
        # Pairs of like length need little padding.
        order = sorted(encoded, key=lambda pair: len(encoded[pair]["input_ids"]))
        found = run_in_batches([encoded[pair] for pair in order], self._run, self._fitting, 512)
        if None in found:
            raise UnavailableError(f"the device has no memory left for {self.name}")
        holds = dict(zip(order, found, strict=True))
        return [all(holds[pair] for pair in pairs) for pairs in needs]

    def _fitting(self, pairs: Sequence[Encoded]) -> int:
        on_cpu = self._network.device.type == "cpu"
        most_padding = _PASS_TOKENS * torch.get_num_threads() if on_cpu else self._batch_tokens
        tokens = 0
        for count, pair in enumerate(pairs):
            tokens += len(pair["input_ids"])
            padded = (count + 1) * len(pair["input_ids"])
            if padded > self._batch_tokens or padded - tokens > most_padding:
                return count
        return len(pairs)

    def _run(self, pairs: Sequence[Encoded]) -> list[bool]:
        inputs = self._tokenizer.pad(list(pairs), return_tensors="pt").to(self._network.device)
        labels = self._network(**inputs).logits.argmax(dim=-1).tolist()
        return [label == self._entailment for label in labels]


def _parts(text: str, starts: list[int], count: int) -> list[str]:
    """The text in `count` parts of about as many tokens each."""
    inner = [starts[len(starts) * part // count] if starts else 0 for part in range(1, count)]
    return [text[start:end] for start, end in zip([0, *inner], [*inner, len(text)], strict=True)]


def _entailment_label(name: str, config: Any) -> int:
    for index, label in config.id2label.items():
        if label.lower().startswith("entail"):
            return int(index)
    labels = ", ".join(config.id2label.values())
    raise SettingsError(
        f"{name!r} is not an NLI model: none of its labels ({labels}) is entailment"
    )
