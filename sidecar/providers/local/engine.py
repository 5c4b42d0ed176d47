"""A transformers model as a `Model`."""

import math
import threading
from collections.abc import Iterable, Sequence

import torch

from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.domain.ids import digest
from sidecar.providers.local.batching import run_in_batches
from sidecar.providers.local.codec import Codec
from sidecar.providers.local.decoding import Decoder, PartialReply, SampleRequest, Weigher
from sidecar.providers.local.loading import InProcessModel, Loaded, load_generator
from sidecar.providers.local.plain import PlainReader
from sidecar.providers.local.reader import Path, Reader
from sidecar.providers.local.tree import BatchLimits, TreeReader, reads_as_tree
from sidecar.providers.model import ClosedQuestion, Prompt, Reply, ReplyProbabilities

_NO_MEMORY = (
    "the prompt does not fit in the device's memory; use a smaller model or a larger device"
)
_NOT_FINITE = (
    "the model's probabilities are not numbers: if it overflows in 16 bits, set the backend's "
    'dtype = "float32"; otherwise its weights may be damaged'
)


class LocalModel(InProcessModel):
    def __init__(
        self,
        name: str,
        device: str = "auto",
        stop: threading.Event | None = None,
        *,
        loaded: Loaded | None = None,
        limits: BatchLimits | None = None,
        dtype: str = "auto",
    ) -> None:
        super().__init__(name, loaded or load_generator(name, device, dtype), stop)
        network = self.loaded.network
        # cuDNN's attention plans anew for each shape, and every step of decoding has its own.
        torch.backends.cuda.enable_cudnn_sdp(False)
        with torch.inference_mode():
            self.reader: Reader = (
                TreeReader(network, limits)
                if reads_as_tree(network.config)
                else PlainReader(network)
            )
        self.codec = Codec(self.loaded)
        self._decoder = Decoder(self.reader, self.loaded.tokenizer, self.codec.end_tokens)
        self._weigher = Weigher(self.reader)

    def generate(self, prompts: Sequence[Prompt]) -> list[Reply]:
        with self._turn():
            plans = [self._plan_draws(prompt) for prompt in prompts]
            # Sorted, so that prompts which start alike meet in one batch.
            draws = sorted({draw for plan in plans if isinstance(plan, list) for draw in plan})
            decoder = self._decoder
            drawn = run_in_batches(draws, decoder.run, decoder.fitting, self.reader.most_rows)
            drafts = dict(zip(draws, drawn, strict=True))
            return [
                Reply(problem=plan) if isinstance(plan, str) else self._reply(prompt, plan, drafts)
                for prompt, plan in zip(prompts, plans, strict=True)
            ]

    def weigh(self, questions: Sequence[ClosedQuestion]) -> list[ReplyProbabilities]:
        with self._turn():
            plans = [self._plan_paths(question) for question in questions]
            paths = sorted({path for plan in plans if isinstance(plan, dict) for path in plan})
            weigher = self._weigher
            weighed = run_in_batches(paths, weigher.run, weigher.fitting, self.reader.most_rows)
        weights = dict(zip(paths, weighed, strict=True))
        return [
            ReplyProbabilities(problem=plan)
            if isinstance(plan, str)
            else _odds(question, plan, weights)
            for question, plan in zip(questions, plans, strict=True)
        ]

    def _plan_draws(self, prompt: Prompt) -> list[SampleRequest] | str:
        """The draws for a prompt, or why there can be none."""
        if prompt.max_tokens < 1 or not 0 <= prompt.temperature < math.inf:
            return "max_tokens must be at least 1, and the temperature a number from 0 up"
        try:
            ids = self.codec.prompt(prompt.request)
        except InvalidInputError as error:
            return str(error)
        limit = min(prompt.max_tokens, self.codec.room(ids))
        stop = self.codec.stop(prompt.request)
        # With the prompt in the seed, one seed gives different prompts independent draws.
        seed = digest(str(prompt.seed), ids)
        return [
            SampleRequest(ids, f"{seed} {index}", prompt.temperature, limit, stop)
            for index in range(prompt.n)
        ]

    def _reply(
        self,
        prompt: Prompt,
        draws: list[SampleRequest],
        drafts: dict[SampleRequest, PartialReply | None],
    ) -> Reply:
        drawn = [draft for draw in draws if (draft := drafts[draw]) is not None]
        if not drawn:
            return Reply(problem=_NO_MEMORY if draws else None)
        spent = len(draws[0].prompt) + sum(len(draft.ids) for draft in drawn)
        if any(math.isnan(sum(draft.logprobs)) for draft in drawn):
            return Reply((), spent, _NOT_FINITE)
        completions = tuple(self.codec.completion(draft, prompt.request) for draft in drawn)
        return Reply(completions, spent, _NO_MEMORY if len(drawn) < len(draws) else None)

    def _plan_paths(self, question: ClosedQuestion) -> dict[Path, str] | str:
        """Each way to give an option, with that option; or why there is none."""
        spell = self.codec.call_openings if question.calls else self.codec.whole_replies
        paths: dict[Path, str] = {}
        try:
            ids = self.codec.prompt(question.request)
            for option, replies in spell(question.request, question.options).items():
                for reply in replies:
                    if len(reply) > self.codec.room(ids):
                        raise TooLargeError("an option does not fit in the model's context")
                    # Options that are the same tokens are one outcome, and count once.
                    paths.setdefault(Path(ids, reply), option)
        except InvalidInputError as error:
            return str(error)
        return {path: paths[path] for path in _disjoint(paths)}


def _disjoint(paths: Iterable[Path]) -> list[Path]:
    """Without the paths that go on from another, where the reply would have ended."""
    kept: list[Path] = []
    for path in sorted(paths):
        if not kept or path.reply[: len(kept[-1].reply)] != kept[-1].reply:
            kept.append(path)
    return kept


def _odds(
    question: ClosedQuestion, paths: dict[Path, str], weights: dict[Path, float | None]
) -> ReplyProbabilities:
    probabilities = dict.fromkeys(question.options, 0.0)
    for path, option in paths.items():
        weight = weights[path]
        if weight is None or math.isnan(weight):
            return ReplyProbabilities(problem=_NO_MEMORY if weight is None else _NOT_FINITE)
        probabilities[option] += weight
    prompt = max((len(path.prompt) for path in paths), default=0)
    stems = {path.reply[:end] for path in paths for end in range(1, len(path.reply))}
    # Sorted so that each option's shortest path wins. Its last token is the end.
    longest_first = sorted(paths, key=lambda path: -len(path.reply))
    lengths = {paths[path]: len(path.reply) - 1 for path in longest_first}
    return ReplyProbabilities(probabilities, prompt + len(stems), lengths=lengths)
