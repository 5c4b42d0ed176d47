import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.providers.local import LocalModel, loading
from sidecar.providers.local.int8 import FeatureMoments, Int8Linear, Int8Product, has_int8_kernels
from sidecar.providers.local.loading import load_classifier
from sidecar.providers.local.tree import TREE_FAMILIES
from sidecar.providers.model import ClosedQuestion, Prompt
from tests.providers.local.test_architectures import TREE_OPTIONS
from tests.support.models import CHAT_MODEL
from tests.support.tiny_models import Tiny, asking, plain_logprobs, random_network, save

pytestmark = pytest.mark.skipif(not has_int8_kernels(), reason="needs an x86 CPU with AVX2")

WIDE = {"hidden_size": 256, "intermediate_size": 256, "head_dim": 64, "initializer_range": 0.05}


def in_int8(network):
    return any(isinstance(module, Int8Linear) for module in network.modules())


@settings(max_examples=15)
@given(st.sampled_from([256, 288, 320]), st.booleans(), st.integers(0, 99))
def test_a_layer_stays_close_with_huge_features_and_a_huge_token(width, bias, seed):
    torch.manual_seed(seed)
    linear = torch.nn.Linear(width, 64, bias).requires_grad_(False)
    mean, spread = torch.zeros(width), torch.ones(width)
    mean[3], spread[70] = 500, 100
    linear.weight[:, [3, 70]] /= 100
    noise = torch.randn(2, 5, width)
    noise[0, 0] *= 1000
    inputs = mean + spread * noise
    expected, [found] = (
        linear(inputs),
        Int8Product([linear], FeatureMoments(mean, spread**2))(inputs),
    )
    assert ((found - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 0.05


@pytest.mark.parametrize("family", sorted(TREE_FAMILIES))
def test_each_family_runs_in_8_bits_and_gives_nearly_the_same_odds(monkeypatch, family):
    tiny = Tiny(family, **TREE_OPTIONS.get(family, {}), **WIDE)
    fresh = loading.Loaded(
        random_network(family, **TREE_OPTIONS.get(family, {}), **WIDE), tiny.tokenizer
    )
    monkeypatch.setattr(loading, "_load", lambda *_: fresh)
    model = LocalModel(family, "cpu")
    question = ClosedQuestion(asking("Which one?"), ("a", "no"))
    assert in_int8(model.loaded.network)
    [expected], [found] = tiny.model.weigh([question]), model.weigh([question])
    assert found.probabilities == pytest.approx(expected.probabilities, rel=0.2, abs=0)


def test_a_network_that_8_bits_would_change_stays_in_float32(tmp_path):
    touchy = random_network("llama", **WIDE | {"initializer_range": 1.0})
    network = LocalModel(save(tmp_path, touchy), "cpu").loaded.network
    assert not in_int8(network)
    assert torch.equal(plain_logprobs(network, (1, 2), ()), plain_logprobs(touchy, (1, 2), ()))


def test_damaged_weights_give_a_problem_and_no_crash(tmp_path):
    damaged = random_network("llama", **WIDE)
    damaged.model.layers[0].mlp.up_proj.weight.fill_(float("nan"))
    [reply] = LocalModel(save(tmp_path, damaged), "cpu").generate([Prompt(asking("Hi"), 1, 1, 2)])
    assert "not numbers" in reply.problem


def test_float32_is_used_on_request_and_without_the_kernels(tmp_path, monkeypatch):
    folder = save(tmp_path, random_network("llama", **WIDE))
    assert in_int8(LocalModel(folder, "cpu").loaded.network)
    assert not in_int8(LocalModel(folder, "cpu", dtype="float32").loaded.network)
    monkeypatch.delattr(torch, "quantize_per_channel")
    assert not in_int8(LocalModel(folder, "cpu").loaded.network)


def test_a_classifier_runs_in_8_bits_unless_float32_is_asked_for(tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    options = {"relative_attention": True, "position_buckets": 64, "share_att_key": True}
    options |= {"pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 256}
    reference = random_network("deberta-v2", kind, **WIDE, **options)
    folder = save(tmp_path, reference)
    network = load_classifier(folder, "cpu").network
    assert in_int8(network)
    assert not in_int8(load_classifier(folder, "cpu", "float32").network)
    for length in (20, 50):  # Through the encoder for short texts, and through the library's.
        ids = torch.randint(1, 257, (3, length))
        torch.testing.assert_close(network(ids).logits, reference(ids).logits, atol=0.05, rtol=0)


@pytest.mark.model
def test_a_trained_model_keeps_its_distributions_in_8_bits(chat_model):
    model = LocalModel(CHAT_MODEL, "cpu")
    assert in_int8(model.loaded.network)
    prompt = model.codec.prompt(asking("Why do leaves turn yellow in autumn?"))
    reply = model.loaded.tokenizer("Trees stop making chlorophyll, and other pigments show.")
    exact, rounded = (
        plain_logprobs(each.loaded.network, prompt, reply["input_ids"])
        for each in (chat_model, model)
    )
    assert (exact.exp() * (exact - rounded)).sum(-1).mean() < 0.02
