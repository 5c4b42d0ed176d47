import copy

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from sidecar.domain.errors import SettingsError
from sidecar.providers.local import NliJudge
from sidecar.providers.local.deberta import skip_unused_work
from sidecar.providers.local.loading import Loaded
from sidecar.providers.model import EntailmentPair
from tests.support.tiny_models import byte_tokenizer, random_network

CAPITAL = "What is the capital of France?"
CLAIMS = [EntailmentPair("ab" * size, f"{size} cm", "Why?") for size in range(1, 30)]


def tiny_judge(*labels, **options):
    kind, names = transformers.AutoModelForSequenceClassification, dict(enumerate(labels))
    network = random_network("bert", kind, id2label=names, initializer_range=1.0)
    return NliJudge("tiny", loaded=Loaded(network, byte_tokenizer()), **options)


def count_rows(judge):
    rows = []
    judge.loaded.network.register_forward_hook(lambda *hook: rows.append(len(hook[2].logits)))
    return rows


def test_the_labels_come_from_the_models_config():
    first = tiny_judge("ENTAILMENT", "not_entailment").entails(CLAIMS)
    second = tiny_judge("not_entailment", "entailment").entails(CLAIMS)
    assert set(first) == {True, False}
    assert first == [not verdict for verdict in second]


def test_a_classifier_of_something_else_is_refused():
    with pytest.raises(SettingsError, match=r"not an NLI model.*\(sad, glad\)"):
        tiny_judge("sad", "glad")


def test_claims_are_batched_and_each_is_read_once():
    judge = tiny_judge("entailment", "other")
    rows = count_rows(judge)
    verdicts = judge.entails(CLAIMS + CLAIMS)
    assert judge.entails(CLAIMS) * 2 == verdicts
    assert sum(rows) == len(CLAIMS)
    assert len(rows) <= len(CLAIMS) / 4
    alone = tiny_judge("entailment", "other")
    assert [alone.entails([claim])[0] for claim in CLAIMS] * 2 == verdicts


def test_the_cache_of_verdicts_is_bounded():
    judge = tiny_judge("entailment", "other", cache_size=5)
    judge.entails(CLAIMS)
    rows = count_rows(judge)
    judge.entails(CLAIMS)
    assert sum(rows) == len(CLAIMS) - 5


def test_deberta_gives_the_same_logits_without_its_unused_positions():
    relative = {"relative_attention": True, "position_buckets": 64, "norm_rel_ebd": "layer_norm"}
    relative |= {"pos_att_type": ["p2c", "c2p"], "pooler_hidden_size": 32, "share_att_key": True}
    kind = transformers.AutoModelForSequenceClassification
    reference = random_network("deberta-v2", kind, **relative)
    network = copy.deepcopy(reference)
    skip_unused_work(network)
    rows = []
    keys = network.deberta.encoder.whole.layer[0].attention.self.key_proj
    keys.register_forward_hook(lambda *hook: rows.append(hook[2].shape[:2]))
    for length in (2, 17, 32, 33, 90):
        ids = torch.randint(1, 257, (2, length))
        mask = (torch.arange(length) < torch.tensor([[length], [length - 1]])).long()
        torch.testing.assert_close(network(ids, mask).logits, reference(ids, mask).logits)
    # Positions are projected anew only for the two texts of more than 32 tokens.
    assert [length for batch, length in rows if batch == 1] == [128, 128]


@pytest.mark.model
def test_the_question_gives_a_short_answer_its_meaning(nli_judge):
    claims = [
        EntailmentPair("Paris", "The capital is Paris.", CAPITAL),
        EntailmentPair("The capital is Paris.", "Paris", CAPITAL),
        EntailmentPair("Paris", "Lyon", CAPITAL),
        EntailmentPair("It costs $120.", "It costs $210.", "How much is it?"),
    ]
    assert nli_judge.entails(claims) == [True, True, False, False]


@pytest.mark.model
def test_a_long_question_is_shortened_and_the_answers_still_differ(nli_judge):
    question = "Here is some background on my trip. " * 140 + CAPITAL
    claim = EntailmentPair("It is Paris.", "It is Lyon.", question)
    [(premise, hypothesis)] = nli_judge.pairs(claim)
    assert premise.endswith(f"{CAPITAL} It is Paris.")
    assert hypothesis.endswith(f"{CAPITAL} It is Lyon.")
    assert nli_judge.entails([claim]) == [False]


@pytest.mark.model
def test_long_answers_that_differ_only_at_the_end_are_told_apart(nli_judge):
    start = " ".join(f"Parcel {number} left the depot on time." for number in range(40))
    claim = EntailmentPair(
        f"{start} The refund is approved.", f"{start} The refund is denied.", "Well?"
    )
    assert nli_judge.entails([claim]) == [False]


@pytest.mark.model
@settings(max_examples=30)
@given(st.lists(st.integers(0, 600), min_size=3, max_size=3))
def test_no_word_of_an_answer_is_cut_and_every_pair_fits(nli_judge, sizes):
    premise, hypothesis, question = (
        " ".join(f"{word}{number}" for number in range(size))
        for word, size in zip(("pré", "h", "q"), sizes, strict=True)
    )
    pairs = nli_judge.pairs(EntailmentPair(premise, hypothesis, question))
    assert "".join(first for first, _ in pairs).endswith(premise)
    assert "".join(second for _, second in pairs).endswith(hypothesis)
    assert max(len(nli_judge.loaded.tokenizer(*pair)["input_ids"]) for pair in pairs) <= 512
