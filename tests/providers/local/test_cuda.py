import pytest
import torch
import transformers

from sidecar.providers.local import LocalModel, NliJudge
from sidecar.providers.local.tree import BatchLimits
from sidecar.providers.model import ClosedQuestion, EntailmentPair, Prompt
from tests.support.tiny_models import END, Tiny, asking, random_network, save

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]

REQUESTS = [asking(text) for text in ("Which species is it?", "Which species was that?", "Why?")]
FAMILIES = {
    "llama": {},
    "gpt2": {},
    "mistral": {"sliding_window": 6},
    "bloom": {},
    "t5": {"d_kv": 8, "head_dim": None, "num_decoder_layers": 2, "decoder_start_token_id": 0},
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float16, 0.05), (torch.bfloat16, 0.4)]
)
def test_logprobs_equal_a_plain_forward_pass(family, dtype, tolerance):
    tiny = Tiny(family, device="cuda", dtype=dtype, **FAMILIES[family])
    for seed in (0, 1):
        assert tiny.worst_error([Prompt(each, 4, 1.0, 8, seed) for each in REQUESTS]) < tolerance


def test_odds_are_exact():
    tiny = Tiny(device="cuda")
    [odds] = tiny.model.weigh([ClosedQuestion(REQUESTS[0], ("yes", "yet", "no"))])
    for text, found in odds.probabilities.items():
        expected = tiny.probability(REQUESTS[0], (*tiny.ids(text), END))
        assert found == pytest.approx(expected, rel=2e-3, abs=0)


def test_a_seed_gives_the_samples_that_it_gives_on_the_cpu():
    prompts = [Prompt(each, 10, 1.0, 4) for each in REQUESTS]
    on_gpu, on_cpu = (Tiny(device=device).drafts(prompts) for device in ("cuda", "cpu"))
    assert [draft.ids for _, draft in on_gpu] == [draft.ids for _, draft in on_cpu]


def test_auto_picks_the_gpu_in_half_precision(tmp_path):
    model = LocalModel(save(tmp_path, random_network("llama")), "auto")
    assert model.loaded.network.device.type == "cuda"
    assert model.loaded.network.dtype in (torch.bfloat16, torch.float16)
    assert len(model.generate([Prompt(REQUESTS[0], 3, max_tokens=4)])[0].completions) == 3


def test_a_real_lack_of_memory_halves_the_batch(caplog):
    # Room for 256 replies takes 256 MiB, which is more than the process may have.
    limits = BatchLimits(256, 1024, 256, batch_tokens=2**30, cache_tokens=1024)
    tiny = Tiny(device="cuda", limits=limits, max_position_embeddings=8192)
    request = asking("Hello", stop=tuple("abcdefghijklmnopqrstuvwxyz"))
    prompts = [Prompt(request, 256, max_tokens=4096)]
    [expected] = tiny.model.generate(prompts)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 100 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        [reply] = tiny.model.generate(prompts)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory in a batch of 256" in caplog.messages
    assert (len(reply.completions), reply.problem) == (256, None)
    same = sum(
        a.text == b.text for a, b in zip(reply.completions, expected.completions, strict=True)
    )
    assert same >= 250  # Rounding differs with the batch, and can tip a draw.


def test_the_judge_agrees_with_the_cpu(tmp_path):
    kind = transformers.AutoModelForSequenceClassification
    labels = {0: "entailment", 1: "other"}
    folder = save(tmp_path, random_network("bert", kind, id2label=labels, initializer_range=1.0))
    claims = [EntailmentPair("ab" * size, f"{size} cm", "Why?") for size in range(1, 40)]
    verdicts = NliJudge(folder, "cuda").entails(claims)
    assert verdicts == NliJudge(folder, "cpu").entails(claims)
    assert set(verdicts) == {True, False}
