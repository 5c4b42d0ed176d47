"""Tiny networks with random weights, which need no download, and a plain way to read them."""

import copy

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from sidecar.domain.chat import ChatRequest, Message
from sidecar.providers.local import LocalModel
from sidecar.providers.local.loading import Loaded

END = 0
CHAT = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
CHAT += "{% if add_generation_prompt %}a:{% endif %}"

_SIZES = {
    "vocab_size": 257,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 256,
    # Large weights make the next token depend strongly on the context.
    "initializer_range": 0.3,
    "bos_token_id": END,
    "eos_token_id": END,
    "pad_token_id": END,
}


def asking(text, **fields):
    return ChatRequest((Message("user", text),), **fields)


def byte_tokenizer(template=CHAT):
    """One token for each byte, and an end token."""
    alphabet = ["<end>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<end>", pad_token="<end>", chat_template=template
    )


def random_network(family, kind=None, **options):
    sizes = _SIZES | options
    config = transformers.AutoConfig.for_model(
        family, **{name: value for name, value in sizes.items() if value is not None}
    )
    if kind is None:
        seq2seq = config.is_encoder_decoder
        kind = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    return kind.from_config(config).eval().requires_grad_(False)


def save(folder, network):
    network.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return str(folder)


class Tiny:
    """The engine on a network, beside an untouched copy of that network to check it against."""

    def __init__(
        self, family="llama", *, device="cpu", dtype=None, limits=None, stop=None, **options
    ):
        self.reference = random_network(family, **options).to(device, dtype)
        self.network = copy.deepcopy(self.reference)
        seq2seq = self.network.config.is_encoder_decoder
        self.tokenizer = byte_tokenizer(None if seq2seq else CHAT)
        loaded = Loaded(self.network, self.tokenizer)
        self.model = LocalModel(family, device, stop, loaded=loaded, limits=limits)
        self.passes = []  # The number of tokens in each forward pass.
        self.network.register_forward_pre_hook(self._count, with_kwargs=True)

    def _count(self, _module, _args, arguments):
        self.passes.append(arguments.get("input_ids", arguments.get("decoder_input_ids")).numel())

    def ids(self, text):
        return tuple(self.tokenizer(text, add_special_tokens=False)["input_ids"])

    def logprobs(self, request, reply):
        return plain_logprobs(self.reference, self.model.codec.prompt(request), reply)

    def drafts(self, prompts):
        """The token ids and logprobs behind `generate`'s replies, with the request of each."""
        found, original = [], self.model.codec.completion

        def record(draft, request):
            found.append((request, draft))
            return original(draft, request)

        self.model.codec.completion = record
        try:
            self.model.generate(prompts)
        finally:
            del self.model.codec.completion
        return found

    def worst_error(self, prompts):
        """How far the engine's logprobs are from those of one plain forward pass."""
        drafts = self.drafts(prompts)
        assert len(drafts) == sum(prompt.n for prompt in prompts)
        return max(
            abs(logprob - plain[token].item())
            for request, draft in drafts
            for plain, token, logprob in zip(
                self.logprobs(request, draft.ids), draft.ids, draft.logprobs, strict=False
            )
        )

    def probability(self, request, reply):
        rows = self.logprobs(request, reply)
        return rows[range(len(reply)), list(reply)].double().sum().exp().item()


def plain_logprobs(network, prompt, reply):
    """Row `i` is the distribution after `reply[:i]`, with no cache, mask or batch."""

    def batch(ids):
        return torch.tensor([ids], device=network.device)

    with torch.inference_mode():
        if network.config.is_encoder_decoder:
            decoded = batch((network.generation_config.decoder_start_token_id, *reply))
            logits = network(input_ids=batch(prompt), decoder_input_ids=decoded).logits[0]
        else:
            logits = network(batch((*prompt, *reply)), use_cache=False).logits[0, len(prompt) - 1 :]
    return logits.float().log_softmax(dim=-1)
