"""Every way of reading a batch gives what one plain forward pass gives."""

import pytest

from sidecar.providers.local.plain import PlainReader
from sidecar.providers.local.tree import TREE_FAMILIES, TreeReader
from sidecar.providers.model import ClosedQuestion, Prompt
from tests.support.tiny_models import END, Tiny, asking

MIXED = {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]}
T5 = {"d_ff": 48, "d_kv": 8, "head_dim": None, "num_decoder_layers": 2, "decoder_start_token_id": 0}
TREE_OPTIONS = {
    "gemma2": MIXED,
    "gemma3_text": MIXED,
    "mistral": {"sliding_window": 6},
    "mixtral": {"num_local_experts": 3, "sliding_window": 6},
    "phi3": {"sliding_window": 6},
    "qwen2": {**MIXED, "use_sliding_window": True},
    "qwen3": {**MIXED, "use_sliding_window": True},
    "qwen3_moe": {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": {"no_rope_layer_interval": 2},
    "starcoder2": {"sliding_window": 6},
}
PLAIN_OPTIONS = {
    "bart": {"encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "decoder_layers": 2, "init_std": 0.3},
    "bloom": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 6},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "llama": {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}},
    "mamba": {"state_size": 4},
    "t5": T5,
}
CASES = [(name, TREE_OPTIONS.get(name, {}), TreeReader) for name in sorted(TREE_FAMILIES)]
CASES += [(name, options, PlainReader) for name, options in PLAIN_OPTIONS.items()]
QUESTIONS = ["Which species is it?", "Which species was that one?", "Why?"]


@pytest.mark.parametrize(
    ("family", "options", "reader"), CASES, ids=[f"{n}-{r.__name__}" for n, _, r in CASES]
)
def test_logprobs_and_odds_equal_a_plain_forward_pass(family, options, reader):
    tiny = Tiny(family, **options)
    assert isinstance(tiny.model.reader, reader)
    requests = [asking(question) for question in QUESTIONS]

    for seed in (0, 1):  # The second round meets the cache.
        prompts = [Prompt(each, 2, 1.0, 4 + 3 * at, seed) for at, each in enumerate(requests)]
        assert tiny.worst_error(prompts) < 1e-3

    answers = ("yes", "yet", "ye", "no", "")
    odds = tiny.model.weigh([ClosedQuestion(request, answers) for request in requests])
    for request, found in zip(requests, odds, strict=True):
        expected = {text: tiny.probability(request, (*tiny.ids(text), END)) for text in answers}
        assert found.probabilities == pytest.approx(expected, rel=2e-3, abs=0)
