"""Between requests and tokens, and between tokens and replies."""

import math
import re

from sidecar.domain.chat import ChatRequest, Token
from sidecar.domain.errors import InvalidInputError, TooLargeError
from sidecar.parsing.json_values import clean_text
from sidecar.providers.local.decoding import PartialReply
from sidecar.providers.local.loading import Loaded, context_length
from sidecar.providers.local.reader import Ids
from sidecar.providers.local.template import Template
from sidecar.providers.local.tool_call_text import split_calls
from sidecar.providers.model import Completion

# Enough of a prompt's end to tell how the text after it is split into tokens.
_TAIL = 64
# Reasoning marks are special tokens to some tokenizers, and scoring needs to see them.
_VISIBLE = ("<think>", "</think>")


class Codec:
    def __init__(self, loaded: Loaded) -> None:
        network, self._tokenizer = loaded
        self._encoder_decoder = bool(network.config.is_encoder_decoder)
        self._template = Template(self._tokenizer, self._encoder_decoder)
        self._context = context_length(loaded)
        declared = network.generation_config.eos_token_id
        ends = [*(declared if isinstance(declared, list) else [declared])]
        self.end_tokens = frozenset({*ends, self._tokenizer.eos_token_id} - {None})
        hidden = [mark for mark in self._tokenizer.all_special_tokens if mark not in _VISIBLE]
        self._hidden = re.compile("|".join(map(re.escape, hidden)))

    def prompt(self, request: ChatRequest) -> Ids:
        # A chat template writes its own special tokens.
        ids = self._encode(self._template.render(request), special=not self._template.native)
        if not ids:
            raise InvalidInputError("the request has no text")
        if len(ids) > self._context or self.room(ids) < 1:
            raise TooLargeError(
                f"the prompt has {len(ids)} tokens and the model's context holds {self._context}; "
                "use a model with a longer context"
            )
        return ids

    def room(self, prompt: Ids) -> int:
        """How many tokens a reply can have."""
        return self._context if self._encoder_decoder else self._context - len(prompt)

    def stop(self, request: ChatRequest) -> tuple[str, ...]:
        return (*filter(None, request.stop), *self._template.stop)

    def whole_replies(self, request: ChatRequest, texts: tuple[str, ...]) -> dict[str, list[Ids]]:
        """For each text, the tokens that say it and then end, in each way that a reply can end."""
        tail = self._template.render(request)[-_TAIL:]
        replies = {}
        for text in texts:
            said = self._continuation(tail, text)
            ended = [(*said, end) for end in sorted(self.end_tokens)]
            stopped = [self._continuation(tail, text + stop) for stop in self.stop(request)]
            # A tokenizer that drops white space cannot write such a stop.
            replies[text] = ended + [ids for ids in stopped if ids != said]
        return replies

    def call_openings(self, request: ChatRequest, names: tuple[str, ...]) -> dict[str, list[Ids]]:
        """For each tool, the tokens that open a call to it, through the one that ends its name."""
        head, rest = self._template.around_tool_name(request)
        tail = self._template.render(request)[-_TAIL:]
        openings = {}
        for name in names:
            ids = self._continuation(tail, head + name + rest)
            lengths = (len(self._tokenizer.decode(ids[:end]).lstrip()) for end in range(len(ids)))
            named = len((head + name).lstrip())
            openings[name] = [ids[: sum(length <= named for length in lengths)]]
        return openings

    def completion(self, draft: PartialReply, request: ChatRequest) -> Completion:
        text, calls = split_calls(draft.text, [tool.name for tool in request.tools])
        tokens = tuple(
            Token(logprob if math.isfinite(logprob) else None, clean_text(piece))
            for logprob, piece in zip(draft.logprobs, draft.pieces, strict=True)
        )
        return Completion(clean_text(self._hidden.sub("", text)).strip(), calls, tokens, draft.cut)

    def _continuation(self, tail: str, text: str) -> Ids:
        if self._encoder_decoder:
            return self._encode(text)
        if self._template.transcript:
            text = " " + text
        before, both = self._encode(tail), self._encode(tail + text)
        return both[len(before) :] if both[: len(before)] == before else self._encode(text)

    def _encode(self, text: str, special: bool = False) -> Ids:
        encoded = self._tokenizer(clean_text(text), add_special_tokens=special, verbose=False)
        return tuple(encoded["input_ids"])
